#include "ops/segments/crossing_table.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/grouping.h"
#include "base/parallel.h"
#include "ops/segments/segment_functors.h"

namespace skytape {
namespace {

constexpr Index kChunkEntries = 1 << 18;  // approximate entry count of a chunk of pixels

// A growable table or table fragment.
struct RowBuffer {
  UninitialisedVector<Index> offsets{0};
  UninitialisedVector<std::int32_t> cell;
  UninitialisedVector<float> weight, factor;

  Index size() const { return std::ssize(offsets) - 1; }
  void clear() {
    offsets.resize(1);
    cell.clear();
    weight.clear();
    factor.clear();
  }
};

// Sums one row's entries by cell.
class RowBuilder {
 public:
  explicit RowBuilder(Index cell_count)
      : sums_(cell_count, 0.0), is_touched_(cell_count, 0), touched_(cell_count + 1) {}

  Index size() const { return size_; }

  // Adds `scale` times the entries in [first, last).
  template <class Table>
  void add(const Table& table, Index first, Index last, double scale = 1) {
    for (Index i = first; i < last; ++i) add(table.cell[i], scale * table.weight[i]);
  }
  void add(std::int32_t cell, double weight) {
    touched_[size_] = cell;
    size_ += 1 - std::exchange(is_touched_[cell], 1);
    sums_[cell] += weight;
  }

  void flush_to(RowBuffer& rows) {
    for (Index k = 0; k < size_; ++k) {
      rows.cell.push_back(touched_[k]);
      rows.weight.push_back(static_cast<float>(sums_[touched_[k]]));
    }
    rows.offsets.push_back(std::ssize(rows.cell));
    clear();
  }
  void clear() {
    for (Index k = 0; k < size_; ++k) sums_[touched_[k]] = is_touched_[touched_[k]] = 0;
    size_ = 0;
  }

 private:
  UninitialisedVector<double> sums_;
  UninitialisedVector<std::int16_t> is_touched_;
  UninitialisedVector<std::int32_t> touched_;
  Index size_ = 0;
};

CrossingTable concatenate(std::vector<RowBuffer> fragments) {
  std::vector<Index> first_row{0};
  std::vector<Index> first_entry{0};
  bool has_factors = false;
  for (const RowBuffer& fragment : fragments) {
    first_row.push_back(first_row.back() + fragment.size());
    first_entry.push_back(first_entry.back() + fragment.offsets.back());
    has_factors = has_factors || !fragment.factor.empty();
  }
  RowBuffer result;
  result.offsets.resize(first_row.back() + 1);
  result.cell.resize(first_entry.back());
  result.weight.resize(first_entry.back());
  result.factor.resize(has_factors ? first_row.back() : 0);
  parallel_for(std::ssize(fragments), [&](Index k) {
    const RowBuffer fragment = std::move(fragments[k]);
    for (Index row = 1; row <= fragment.size(); ++row) {
      result.offsets[first_row[k] + row] = first_entry[k] + fragment.offsets[row];
    }
    std::ranges::copy(fragment.cell, result.cell.begin() + first_entry[k]);
    std::ranges::copy(fragment.weight, result.weight.begin() + first_entry[k]);
    if (has_factors) std::ranges::copy(fragment.factor, result.factor.begin() + first_row[k]);
  });
  return {std::move(result.offsets), std::move(result.cell), std::move(result.weight),
          std::move(result.factor)};
}

double sum_weights(const Observations& observations, Index first, Index last) {
  return std::accumulate(observations.weight.begin() + first, observations.weight.begin() + last,
                         0.0);
}

float get_constraint_weight(const Observations& observations, Index pixel) {
  return observations.constraint_weight.empty() ? 0 : observations.constraint_weight[pixel];
}

float compute_factor(const Observations& observations, Index pixel) {
  const double total =
      sum_weights(observations, observations.offsets[pixel], observations.offsets[pixel + 1]);
  return PixelRowFactor::compute_factor(total, get_constraint_weight(observations, pixel));
}

void add_pixels(const Observations& observations, Index first, Index last, RowBuilder& row,
                RowBuffer& rows) {
  for (Index pixel = first; pixel < last; ++pixel) {
    row.add(observations, observations.offsets[pixel], observations.offsets[pixel + 1]);
    if (row.size() > (get_constraint_weight(observations, pixel) > 0 ? 0 : 1)) {
      row.flush_to(rows);
      rows.factor.push_back(compute_factor(observations, pixel));
    }
    row.clear();
  }
}

// The variance among one observation's cells is not part of the loss, so it is subtracted as a
// pixel row with negative weights.
void add_corrections(const Observations& observations, Index first, Index last, RowBuilder& row,
                     RowBuffer& rows) {
  for (Index i = observations.offsets[first]; i < observations.offsets[last];
       i += observations.cells_per_observation) {
    row.add(observations, i, i + observations.cells_per_observation, -1);
    row.flush_to(rows);
    rows.factor.push_back(static_cast<float>(
        -1 / sum_weights(observations, i, i + observations.cells_per_observation)));
  }
}

// The contribution of a chunk of pixels to the matrix. Row k belongs to cells[k].
struct PartialMatrix {
  RowBuffer rows;
  std::vector<std::int32_t> cells;
};

class PairBuilder {
 public:
  explicit PairBuilder(Index cell_count) : row_(cell_count), cell_offsets_(cell_count + 1) {}

  PartialMatrix build_matrix(const Observations& observations, Index first, Index last,
                             bool correction_only) {
    pixels_.clear();
    if (!correction_only) add_pixels(observations, first, last, row_, pixels_);
    if (observations.cells_per_observation > 1) {
      add_corrections(observations, first, last, row_, pixels_);
    }
    group_by_cell();
    PartialMatrix partial;
    for (std::int32_t cell = 0; cell + 1 < std::ssize(cell_offsets_); ++cell) {
      if (cell_offsets_[cell] == cell_offsets_[cell + 1]) continue;
      for (Index v = cell_offsets_[cell]; v < cell_offsets_[cell + 1]; ++v) {
        const auto [pixel, weight] = entries_[v];
        row_.add(cell, weight);
        row_.add(pixels_, pixels_.offsets[pixel], pixels_.offsets[pixel + 1],
                 -static_cast<double>(pixels_.factor[pixel]) * weight);
      }
      row_.flush_to(partial.rows);
      partial.cells.push_back(cell);
    }
    return partial;
  }

 private:
  struct CellEntry {
    std::int32_t pixel;
    float weight;
  };

  void group_by_cell() {
    group_by_key(
        cell_offsets_,
        [&](const auto& emit) {
          for (std::int32_t pixel = 0; pixel < pixels_.size(); ++pixel) {
            for (Index i = pixels_.offsets[pixel]; i < pixels_.offsets[pixel + 1]; ++i) {
              emit(pixels_.cell[i], CellEntry{pixel, pixels_.weight[i]});
            }
          }
        },
        [&](Index total) { entries_.resize(total); },
        [&](Index slot, CellEntry entry) { entries_[slot] = entry; });
  }

  RowBuilder row_;
  RowBuffer pixels_;
  UninitialisedVector<Index> cell_offsets_;
  UninitialisedVector<CellEntry> entries_;
};

struct RowLocation {
  std::int32_t fragment, row;
};

// Groups the rows of fragments by key. Calls visit(task, locations, builder) for each key, in
// ascending order within each task.
constexpr Index kTaskCount = 256;
template <class Keys, class Visit>
void for_each_key(Index fragment_count, const Keys& get_keys, Index key_count, Index cell_count,
                  const Visit& visit) {
  UninitialisedVector<Index> offsets(key_count + 1);
  UninitialisedVector<RowLocation> locations;
  group_by_key(
      offsets,
      [&](const auto& emit) {
        for (std::int32_t fragment = 0; fragment < fragment_count; ++fragment) {
          for (std::int32_t row = 0; const Index key : get_keys(fragment)) {
            emit(key, RowLocation{fragment, row++});
          }
        }
      },
      [&](Index total) { locations.resize(total); },
      [&](Index slot, RowLocation location) { locations[slot] = location; });
  parallel_for(
      kTaskCount, [&] { return RowBuilder(cell_count); },
      [&](Index task, RowBuilder& row) {
        for (Index k = key_count * task / kTaskCount; k < key_count * (task + 1) / kTaskCount;
             ++k) {
          visit(task, std::span(locations).subspan(offsets[k], offsets[k + 1] - offsets[k]), row);
        }
      });
}

}  // namespace

CrossingTable make_pixel_rows(Context& context, const Observations& observations) {
  CrossingTable table{observations.offsets, observations.cell, observations.weight};
  if (observations.is_polarised) {
    table.q_weight = observations.q_weight;
    table.u_weight = observations.u_weight;
    table.solver = observations.solver;
    return table;
  }
  const SharedSpan<float> factor(context, observations.pixel_count());
  reduce_segments(
      context,
      {observations.offsets.data(), observations.pixel_count(), 0, std::ssize(observations.cell)},
      PixelRowFactor{observations.weight.data(), observations.constraint_weight.data(),
                     factor.data()});
  table.factor = factor;
  return table;
}

Observations merge_cell_runs(Context& context, const Observations& observations) {
  const Index pixel_count = observations.pixel_count();
  const Segments pixels{observations.offsets.data(), pixel_count, 0, std::ssize(observations.cell)};
  Observations merged = observations;
  merged.offsets = {context, pixel_count + 1};
  reduce_segments(context, pixels,
                  CountCellRuns{pixels, observations.cell.data(), merged.offsets.data()});
  launch(context, ExclusiveSum{pixel_count + 1, merged.offsets.data()});
  const Index run_count = merged.offsets.slice(pixel_count, 1).to_host(context)[0];
  if (3 * run_count >= 2 * pixels.sample_count) return observations;
  merged.cell = {context, run_count};
  merged.weight = {context, run_count};
  if (merged.is_polarised) {
    for (auto* column : {&merged.q_weight, &merged.u_weight}) *column = {context, run_count};
  }
  const auto get_columns = [](const Observations& table) {
    return MergeCellRuns::Columns{table.offsets.data(), table.cell.data(), table.weight.data(),
                                  table.q_weight.data(), table.u_weight.data()};
  };
  for_each(context, pixel_count, MergeCellRuns{get_columns(observations), get_columns(merged)});
  return merged;
}

void EstimateTableSizes::check_cells(bool are_in_range) const {
  require(are_in_range, "crossings: a cell index is outside the range [0, {})", cell_count);
}

void EstimateTableSizes::on_cpu(Context& /*context*/) const {
  const std::int32_t stride = get_stride();
  // Multiplying detects multiples of the stride faster than dividing.
  const std::uint64_t inverse = UINT64_MAX / stride + 1;
  struct SampledEntries {
    std::vector<std::int32_t> cells;
    std::vector<Index> pixels;
  };
  const std::vector<Index> bounds = partition_groups(observations.offsets, kChunkEntries);
  std::vector<SampledEntries> chunks(bounds.size() - 1);
  parallel_for(std::ssize(chunks), [&](Index chunk) {
    for (Index pixel = bounds[chunk], i = observations.offsets[pixel];
         i < observations.offsets[bounds[chunk + 1]]; ++i) {
      const std::int32_t cell = observations.cell[i];
      check_cells(cell >= 0 && cell < cell_count);
      if (static_cast<std::uint64_t>(cell) * inverse >= inverse) continue;
      while (observations.offsets[pixel + 1] <= i) ++pixel;
      chunks[chunk].cells.push_back(cell / stride);
      chunks[chunk].pixels.push_back(pixel);
    }
  });

  std::atomic<Index> merged_count = 0;
  std::atomic<Index> pair_count = 0;
  const Index sampled_count = ceil_div(cell_count, stride);
  for_each_key(
      std::ssize(chunks), [&](Index chunk) { return std::span(chunks[chunk].cells); },
      sampled_count, cell_count,
      [&](Index /*job*/, std::span<const RowLocation> locations, RowBuilder& row) {
        Index pixel_count = 0;
        for (Index previous = -1; const auto [chunk, index] : locations) {
          const Index pixel = chunks[chunk].pixels[index];
          if (std::exchange(previous, pixel) == pixel) continue;
          row.add(observations, observations.offsets[pixel], observations.offsets[pixel + 1]);
          pixel_count += observations.offsets[pixel + 1] - observations.offsets[pixel] > 1 ? 1 : 0;
        }
        merged_count += pixel_count;
        pair_count += row.size();
        row.clear();
      });
  *sizes = {merged_count * cell_count / sampled_count, pair_count * cell_count / sampled_count};
}

void MergePixelRows::on_cpu(Context& /*context*/) const {
  const std::vector<Index> bounds = partition_groups(observations.offsets, kChunkEntries);
  std::vector<RowBuffer> fragments(bounds.size() - 1);
  parallel_for(
      std::ssize(fragments), [&] { return RowBuilder(cell_count); },
      [&](Index chunk, RowBuilder& row) {
        RowBuffer rows;
        add_pixels(observations, bounds[chunk], bounds[chunk + 1], row, rows);
        fragments[chunk] = std::move(rows);
      });
  *table = concatenate(std::move(fragments));
}

// Neighbouring pixels observe the same few cells, so a chunk's partial matrix is small and the
// entries need no global sort by cell.
void BuildCellRows::on_cpu(Context& /*context*/) const {
  const std::vector<Index> bounds =
      partition_groups(observations.offsets, std::max(kChunkEntries, cell_count));
  std::vector<PartialMatrix> partials(bounds.size() - 1);
  parallel_for(
      std::ssize(partials), [&] { return PairBuilder(cell_count); },
      [&](Index chunk, PairBuilder& builder) {
        partials[chunk] =
            builder.build_matrix(observations, bounds[chunk], bounds[chunk + 1], correction_only);
      });
  std::vector<RowBuffer> fragments(kTaskCount);
  for_each_key(
      std::ssize(partials), [&](Index chunk) { return std::span(partials[chunk].cells); },
      cell_count, cell_count,
      [&](Index task, std::span<const RowLocation> locations, RowBuilder& row) {
        for (const auto [chunk, k] : locations) {
          const RowBuffer& rows = partials[chunk].rows;
          row.add(rows, rows.offsets[k], rows.offsets[k + 1]);
        }
        row.flush_to(fragments[task]);
      });
  partials.clear();
  *table = concatenate(std::move(fragments));
}

}  // namespace skytape
