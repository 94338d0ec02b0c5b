// Builds the crossing tables as sparse matrices: list (row, cell, weight) entries, sort them, and
// sum those with equal keys.

#include "ops/cuda/group_by_key.h"
#include "ops/cuda/reductions.cuh"
#include "ops/segments/crossing_table.h"

namespace skytape {
namespace gpu {
namespace {

// A key is row << cell_bits | cell.
struct SparseEntries {
  SparseEntries(Context& context, Index size) : keys(context, size), weights(context, size) {}
  SparseEntries(const Array<std::uint64_t>& entry_keys, const Array<double>& entry_weights)
      : keys(entry_keys), weights(entry_weights) {}

  Array<std::uint64_t> keys;
  Array<double> weights;
};

struct SumGroupWeights {
  const Index* order;
  const double* weights;
  double* sums;

  __device__ double operator()(Index /*group*/, Index k) const { return weights[order[k]]; }
  __device__ void finish(Index group, double sum) const { sums[group] = sum; }
};

// Returns one entry for each key, sorted by key.
SparseEntries sum_duplicates(const SparseEntries& entries, int key_bits) {
  Context& context = entries.keys.context();
  const DistinctKeys groups = group_distinct_keys(entries.keys, key_bits);
  const Array<double> sums(context, groups.keys.size());
  run_segments(context, {groups.offsets.data(), sums.size(), 0, entries.keys.size()},
               SumGroupWeights{groups.order.data(), entries.weights.data(), sums.data()});
  return {groups.keys, sums};
}

struct FindRowOffsets {
  const std::uint64_t* keys;
  Index entry_count;
  int cell_bits;
  Index* offsets;

  __device__ void operator()(Index row) const {
    offsets[row] = find_partition_point(
        0, entry_count, [&](Index i) { return static_cast<Index>(keys[i] >> cell_bits) < row; });
  }
};

struct UnpackEntries {
  const std::uint64_t* keys;
  const double* sums;
  int cell_bits;
  std::int32_t* cell;
  float* weight;

  __device__ void operator()(Index i) const {
    cell[i] = static_cast<std::int32_t>(keys[i] & ((std::uint64_t{1} << cell_bits) - 1));
    weight[i] = static_cast<float>(sums[i]);
  }
};

CrossingTable convert_to_table(const SparseEntries& sorted, Index row_count, int cell_bits) {
  Context& context = sorted.keys.context();
  const Index size = sorted.keys.size();
  CrossingTable table{{context, row_count + 1}, {context, size}, {context, size}, {}};
  run_elements(context, row_count + 1,
               FindRowOffsets{sorted.keys.data(), size, cell_bits, table.offsets.data()});
  run_elements(context, size,
               UnpackEntries{sorted.keys.data(), sorted.weights.data(), cell_bits,
                             table.cell.data(), table.weight.data()});
  return table;
}

struct ListPixelEntries {
  CrossingRows pixels;
  int cell_bits;
  std::uint64_t* keys;
  double* weights;

  __device__ void operator()(Index i) const {
    keys[i] = find_segment(pixels.offsets, pixels.row_count, i) << cell_bits | pixels.cell[i];
    weights[i] = pixels.weight[i];
  }
};

// An unconstrained pixel that observes one cell does not contribute to the matrix.
struct CountRetainedEntries {
  CrossingRows pixels;
  const float* constraint_weight;
  Index* counts;

  __device__ void operator()(Index pixel) const {
    const Index count =
        pixel < pixels.row_count ? pixels.offsets[pixel + 1] - pixels.offsets[pixel] : 0;
    const bool is_dropped =
        count == 1 && (constraint_weight == nullptr || constraint_weight[pixel] <= 0);
    counts[pixel] = is_dropped ? 0 : count;
  }
};

struct CopyRetainedEntries {
  CrossingRows pixels;
  const Index* offsets;
  std::int32_t* cell;
  float* weight;

  __device__ void operator()(Index i) const {
    const Index pixel = find_segment(offsets, pixels.row_count, i);
    const Index source = pixels.offsets[pixel] + i - offsets[pixel];
    cell[i] = pixels.cell[source];
    weight[i] = pixels.weight[source];
  }
};

CrossingTable merge_pixel_rows(Context& context, const Observations& observations,
                               Index cell_count) {
  const CrossingTable unmerged = make_pixel_rows(context, observations);
  const Index pixel_count = observations.pixel_count();
  const int cell_bits = count_key_bits(cell_count);
  SparseEntries entries(context, std::ssize(observations.cell));
  run_elements(context, entries.keys.size(),
               ListPixelEntries{unmerged.get_rows(), cell_bits, entries.keys.data(),
                                entries.weights.data()});
  entries = sum_duplicates(entries, cell_bits + count_key_bits(pixel_count));
  const CrossingTable merged = convert_to_table(entries, pixel_count, cell_bits);

  const Array<Index> offsets(context, pixel_count + 1);
  run_elements(context, pixel_count + 1,
               CountRetainedEntries{merged.get_rows(), observations.constraint_weight.data(),
                                    offsets.data()});
  const Index size = convert_counts_to_offsets(offsets);
  CrossingTable retained{offsets, {context, size}, {context, size}, unmerged.factor};
  run_elements(context, size,
               CopyRetainedEntries{merged.get_rows(), offsets.data(), retained.cell.data(),
                                   retained.weight.data()});
  return retained;
}

// The variance among one observation's cells is not part of the loss, so it is subtracted as a
// pixel row with negative weights.
struct WriteCorrectionRows {
  Index row_count, row_length;
  const float* source_weight;
  Index* offsets;
  float* weight;
  float* factor;

  __device__ void operator()(Index row) const {
    offsets[row] = row * row_length;
    if (row == row_count) return;
    double total = 0;
    for (Index i = row * row_length; i < (row + 1) * row_length; ++i) {
      total += weight[i] = -source_weight[i];
    }
    factor[row] = static_cast<float>(1 / total);
  }
};

CrossingTable make_correction_rows(Context& context, const Observations& observations) {
  const Index size = std::ssize(observations.cell);
  const Index row_count = size / observations.cells_per_observation;
  CrossingTable table{
      {context, row_count + 1}, observations.cell, {context, size}, {context, row_count}};
  run_elements(
      context, row_count + 1,
      WriteCorrectionRows{row_count, observations.cells_per_observation, observations.weight.data(),
                          table.offsets.data(), table.weight.data(), table.factor.data()});
  return table;
}

// An entry pairs with each entry of its pixel, itself included.
struct CountPairs {
  CrossingRows pixels;
  std::int32_t cell_stride;
  Index* counts;

  __device__ void operator()(Index i) const {
    counts[i] = 0;
    if (i == pixels.entry_count || pixels.cell[i] % cell_stride != 0) return;
    const Index pixel = find_segment(pixels.offsets, pixels.row_count, i);
    counts[i] = pixels.offsets[pixel + 1] - pixels.offsets[pixel];
  }
};

// Copies the `summed_count` reduced entries, then appends the pairs starting at `first_pair`.
struct ListPairs {
  CrossingRows pixels;
  const Index* pair_offsets;
  Index first_pair;
  int cell_bits;
  Index summed_count;
  const std::uint64_t* summed_keys;
  const double* summed_weights;
  std::uint64_t* keys;
  double* weights;

  __device__ void operator()(Index k) const {
    if (k < summed_count) {
      keys[k] = summed_keys[k];
      weights[k] = summed_weights[k];
      return;
    }
    const Index pair = first_pair + k - summed_count;
    const Index i = find_segment(pair_offsets, pixels.entry_count, pair);
    const Index pixel = find_segment(pixels.offsets, pixels.row_count, i);
    const Index j = pixels.offsets[pixel] + pair - pair_offsets[i];
    keys[k] = Index{pixels.cell[i]} << cell_bits | pixels.cell[j];
    weights[k] = pixels.weight[i] *
                 ((i == j ? 1 : 0) - static_cast<double>(pixels.factor[pixel]) * pixels.weight[j]);
  }
};

// Adds the matrix rows of every `cell_stride`-th cell to `sums`. Returns the number of pairs
// listed, which grows as the square of a pixel's entries, so pairs are batched.
Index add_pairs(const CrossingTable& pixels, std::int32_t cell_stride, int cell_bits,
                SparseEntries& sums) {
  constexpr Index kMinBatchSize = Index{1} << 24;
  Context& context = sums.keys.context();
  const CrossingRows rows = pixels.get_rows();
  const Array<Index> pair_offsets(context, rows.entry_count + 1);
  run_elements(context, rows.entry_count + 1, CountPairs{rows, cell_stride, pair_offsets.data()});
  const Index pair_count = convert_counts_to_offsets(pair_offsets);
  for (Index first = 0; first < pair_count;) {
    const Index summed_count = sums.keys.size();
    const Index count = std::min(pair_count - first, std::max(kMinBatchSize, summed_count));
    const SparseEntries batch(context, summed_count + count);
    run_elements(
        context, summed_count + count,
        ListPairs{rows, pair_offsets.data(), first, cell_bits, summed_count, sums.keys.data(),
                  sums.weights.data(), batch.keys.data(), batch.weights.data()});
    sums = sum_duplicates(batch, 2 * cell_bits);
    first += count;
  }
  return pair_count;
}

struct CountInvalidCells {
  const std::int32_t* cell;
  Index cell_count;

  __device__ double operator()(Index i) const {
    return cell[i] < 0 || cell[i] >= cell_count ? 1 : 0;
  }
};

}  // namespace
}  // namespace gpu

void EstimateTableSizes::on_cuda(Context& context) const {
  const Array<double> invalid_count(context, std::vector<double>(1));
  AccumulateRows<gpu::CountInvalidCells>{
      std::ssize(observations.cell), {observations.cell.data(), cell_count}, invalid_count.data()}
      .on_cuda(context);
  check_cells(invalid_count.read()[0] == 0);

  const CrossingTable merged = gpu::merge_pixel_rows(context, observations, cell_count);
  gpu::SparseEntries sample(context, 0);
  const Index listed_count =
      gpu::add_pairs(merged, get_stride(), gpu::count_key_bits(cell_count), sample);
  // Includes the setup cost: sorting a pair moves as many bytes as 30 products read per entry.
  constexpr Index kPairsPerEntry = 32;
  *sizes = {std::ssize(merged.cell), std::max(sample.keys.size(), listed_count / kPairsPerEntry) *
                                         cell_count / ceil_div(cell_count, get_stride())};
}

void MergePixelRows::on_cuda(Context& context) const {
  *table = gpu::merge_pixel_rows(context, observations, cell_count);
}

void BuildCellRows::on_cuda(Context& context) const {
  const int cell_bits = gpu::count_key_bits(cell_count);
  gpu::SparseEntries sums(context, 0);
  if (!correction_only) {
    gpu::add_pairs(gpu::merge_pixel_rows(context, observations, cell_count), 1, cell_bits, sums);
  }
  if (observations.cells_per_observation > 1) {
    gpu::add_pairs(gpu::make_correction_rows(context, observations), 1, cell_bits, sums);
  }
  *table = gpu::convert_to_table(sums, cell_count, cell_bits);
}

}  // namespace skytape
