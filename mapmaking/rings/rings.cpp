#include "mapmaking/rings/rings.h"

#include <limits>
#include <ranges>
#include <unordered_map>

#include "base/pipeline.h"
#include "base/text.h"
#include "io/angle_unit.h"
#include "io/fits/fits_columns.h"
#include "io/fits/fits_writer.h"

namespace skytape {
namespace {

enum Column : std::uint8_t {
  kRingColumn,
  kPixelColumn,
  kPhaseColumn,
  kSignalColumn,
  kWeightColumn
};

constexpr std::array kRingColumnNames{"RING", "PIXEL", "PHASE", "SIGNAL", "WEIGHT"};

// The table RINGS, or else the one with all the columns.
void select_ring_table(FitsReader& file) {
  if (file.select_table("RINGS")) return;
  std::vector<Index> candidates;
  for (Index number = 0; number < std::ssize(file.hdus()); ++number) {
    file.select_hdu(number);
    const auto has_column = [&](const char* name) { return file.find_column({name}).has_value(); };
    if (std::ranges::all_of(kRingColumnNames, has_column)) candidates.push_back(number);
  }
  require(candidates.size() < 2, "{}: has {} tables of rings; merge them, or call one RINGS",
          file.path(), candidates.size());
  if (candidates.empty()) {
    file.select_table_by_column({"RING"});
  } else {
    file.select_hdu(candidates[0]);
  }
}

std::vector<int> find_columns(FitsReader& file) {
  select_ring_table(file);
  std::vector<int> columns;
  for (const char* name : kRingColumnNames) {
    const auto column = file.find_column({name});
    if (!column) {
      reject("{}: is not a ring file: it has no column {}, but holds {}", file.path(), name,
             file.describe_contents());
    }
    columns.push_back(*column);
  }
  return columns;
}

// Returns -1 unless `value` is an integer in [0, end), up to an ASCII table's rounding.
Index parse_index(double value, double end) {
  if (value < 0 || value >= end - 0.5) return -1;
  const auto integer = static_cast<Index>(value + 1e-6);
  return value - static_cast<double>(integer) < 1e-6 ? integer : -1;
}

// The columns of a ring file or of arrays, in the order of `Column`, and then the optional ones.
struct RingColumns {
  Rings header;
  bool is_nested;
  std::string phase_unit, phase_unit_name;
  Index column_count, row_count;
  std::function<void(Index first_row, ColumnChunk&)> read;
  std::optional<Index> flag_column, psi_column;
  std::string psi_unit;
  double psi_sign = 1;  // -1 for the IAU convention
};

RingColumns open_ring_file(const std::string& path) {
  const auto file = std::make_shared<FitsReader>(path);
  std::vector<int> columns = find_columns(*file);
  RingColumns opened{
      .header = {.source = path,
                 .grid = read_healpix_grid(*file),
                 .unit =
                     file->read_text(fmt::format("TUNIT{}", columns[kSignalColumn])).value_or("")},
      .phase_unit = file->get_column_unit(columns[kPhaseColumn]),
      .phase_unit_name = fmt::format("TUNIT{}", columns[kPhaseColumn])};
  opened.is_nested = is_nested(*file, opened.header.grid);
  if (const auto flags = file->find_column({"FLAG", "FLAGS"})) {
    opened.flag_column = std::ssize(columns);
    columns.push_back(*flags);
  }
  if (const auto psi = file->find_column({"PSI"})) {
    opened.psi_column = std::ssize(columns);
    columns.push_back(*psi);
    opened.psi_unit = file->get_column_unit(*psi);
    opened.psi_sign = read_u_sign(*file);
    opened.header.polarisation_efficiency = file->read_number("POLEFF").value_or(1);
  }
  const auto reader = std::make_shared<ColumnReader>(*file, columns);
  opened.column_count = std::ssize(columns);
  opened.row_count = reader->size();
  opened.read = [file, reader](Index first, ColumnChunk& chunk) { reader->read(first, chunk); };
  return opened;
}

RingColumns open_ring_arrays(const RingArrays& arrays, const std::string& source) {
  std::vector views{arrays.ring, arrays.pixel, arrays.phase, arrays.signal, arrays.weight};
  for (const auto& [view, name] : std::views::zip(views, kRingColumnNames)) {
    require(!view.is_absent() && view.size() == arrays.ring.size(),
            "{}: columns RING and {} differ in length", source, name);
  }
  std::optional<Index> psi_column;
  if (!arrays.psi.is_absent()) {
    require(arrays.psi.size() == arrays.ring.size(), "{}: columns RING and PSI differ in length",
            source);
    psi_column = std::ssize(views);
    views.push_back(arrays.psi);
  }
  return {.header = {.source = source,
                     .grid = make_sphere(arrays.nside, arrays.frame, arrays.is_nested, source),
                     .unit = arrays.signal.unit,
                     .polarisation_efficiency = arrays.polarisation_efficiency},
          .is_nested = arrays.is_nested,
          .phase_unit = to_lower_case(arrays.phase.unit),
          .phase_unit_name = "its unit",
          .column_count = std::ssize(views),
          .row_count = arrays.ring.size(),
          .read =
              [views](Index first, ColumnChunk& chunk) {
                for (const auto& [view, values] : std::views::zip(views, chunk)) {
                  view.read(first, std::span(values));
                }
              },
          .psi_column = psi_column,
          .psi_unit = to_lower_case(arrays.psi.unit)};
}

// Checks rows, and converts them to batches.
class RingParser {
 public:
  explicit RingParser(RingColumns columns) : columns_(std::move(columns)) {
    const std::string& source = columns_.header.source;
    is_in_degrees_ = parse_radians_or_degrees(columns_.phase_unit, source, "column PHASE") != 1;
    psi_scale_ =
        columns_.psi_sign * parse_radians_or_degrees(columns_.psi_unit, source, "column PSI");
    check_phase_unit();
  }

  void read(Index first_row, Index last_row, RingBatch& batch) const {
    const std::string& path = columns_.header.source;
    const HealpixGrid& grid = columns_.header.grid;
    const auto pixel_count = static_cast<double>(grid.pixel_count());
    const double radians = is_in_degrees_ ? kDegree : 1;
    const auto [flag_column, psi_column] = std::pair(columns_.flag_column, columns_.psi_column);
    batch.reset(last_row - first_row, psi_column.has_value());
    Index kept_count = 0;
    Index undefined_count = 0;
    Index flagged_count = 0;
    double max_phase = 0;
    const auto parse_chunk = [&](Index first, const ColumnChunk& chunk) {
      for (Index i = 0; i < std::ssize(chunk[kRingColumn]); ++i) {
        const double ring = chunk[kRingColumn][i];
        const double pixel = chunk[kPixelColumn][i];
        const double phase = chunk[kPhaseColumn][i];
        const double weight = chunk[kWeightColumn][i];
        if (weight == 0) continue;
        if (flag_column && chunk[*flag_column][i] != 0) {
          ++flagged_count;
          continue;
        }
        const double psi = psi_column ? psi_scale_ * chunk[*psi_column][i] : 0;
        if (!std::isfinite(ring + pixel + weight) ||
            !is_defined(phase + psi + chunk[kSignalColumn][i])) {
          ++undefined_count;
          continue;
        }
        const Index row = first + i + 1;
        require(weight > 0, "{}: row {} has the negative WEIGHT {}", path, row, weight);
        const Index ring_number = parse_index(ring, std::numeric_limits<std::int32_t>::max());
        const Index pixel_number = parse_index(pixel, pixel_count);
        require(ring_number >= 0, "{}: row {} has RING {}, but rings are whole numbers from 0",
                path, row, ring);
        require(pixel_number >= 0, "{}: row {} has PIXEL {}, but NSIDE {} has pixels 0 to {}", path,
                row, pixel, grid.nside, grid.pixel_count() - 1);
        max_phase = std::max(max_phase, std::abs(phase));
        if (psi_column) {
          require(std::abs(psi) <= kMaxPsi,
                  "{}: row {} has PSI {:.4g}, but radians (-4π to 4π) are expected; set the "
                  "column's unit to 'deg' if these are degrees",
                  path, row, chunk[*psi_column][i]);
          batch.set_angle(kept_count, psi, columns_.header.polarisation_efficiency);
        }
        batch.set_row(kept_count++, ring_number, pixel_number, wrap_phase(phase * radians),
                      chunk[kSignalColumn][i], weight);
      }
    };
    for_each_chunk(columns_.column_count, first_row, last_row, columns_.read, parse_chunk);
    require(is_in_degrees_ || max_phase <= 1.001 * kTurn,
            "{}: column PHASE reaches {:.4g}, but radians (0 to 2π) are expected; set {} = "
            "'deg' if these are degrees",
            path, max_phase, columns_.phase_unit_name);
    batch.resize(kept_count);
    batch.undefined_count = undefined_count;
    batch.flagged_count = flagged_count;
    if (columns_.is_nested) grid.nested_to_ring(batch.pixel);
  }

 private:
  // The maximum absolute phase in chunks of rows that start `step` apart.
  double find_max_phase(Index chunk_size, Index step) const {
    double max_phase = 0;
    for (Index first = 0; first < columns_.row_count; first += step) {
      ColumnChunk chunk(columns_.column_count,
                        std::vector<double>(std::min(chunk_size, columns_.row_count - first)));
      columns_.read(first, chunk);
      for (const double phase : chunk[kPhaseColumn]) {
        if (is_defined(phase)) max_phase = std::max(max_phase, std::abs(phase));
      }
    }
    return max_phase;
  }

  // Rejects phases whose maximum is the period of another unit. A sample suffices for most files.
  void check_phase_unit() const {
    constexpr Index kChunkSize = 256;
    const double wrong_period = is_in_degrees_ ? kTurn : 1;
    if (columns_.row_count < kChunkSize ||
        find_max_phase(kChunkSize, columns_.row_count / 32) > 1.001 * wrong_period) {
      return;
    }
    const double max_phase = find_max_phase(kChunkSize, kChunkSize);
    require(max_phase < 0.95 * wrong_period || max_phase > 1.001 * wrong_period,
            "{}: column PHASE ends at {:.4g}, as if in {}, but {} are expected",
            columns_.header.source, max_phase, is_in_degrees_ ? "radians" : "turns",
            is_in_degrees_ ? "degrees" : "radians");
  }

  RingColumns columns_;
  bool is_in_degrees_ = false;
  double psi_scale_ = 1;
};

}  // namespace

void RingBatch::reset(Index size, bool is_polarised, bool has_samples) {
  ring.resize(size);
  pixel.resize(size);
  phase.resize(size);
  signal.resize(size);
  weight.resize(size);
  q_weight.resize(is_polarised ? size : 0);
  u_weight.resize(is_polarised ? size : 0);
  sample.resize(has_samples ? size : 0);
}

std::vector<float> RingBatch::compute_angles() const {
  std::vector<float> angles(q_weight.size());
  std::ranges::transform(u_weight, q_weight, angles.begin(),
                         [](float u, float q) { return std::atan2(u, q) / 2; });
  return angles;
}

void Rings::for_each_batch(const std::function<void(const RingBatch&)>& visit) const {
  struct Block {
    Index index = 0;
    RingBatch batch;
  };
  Index next = 0;
  run_pipeline<Block>([&](Block& block) { return (block.index = next++) < batch_count; },
                      [&](Block& block) -> Merge {
                        read(block.index, block.batch);
                        return [&] { visit(block.batch); };
                      });
}

Record Rings::make_keywords() const {
  if (!is_polarised) return grid.make_keywords();
  return grid.make_keywords() +
         Record{{"POLCCONV", std::string("COSMO")}, {"POLEFF", polarisation_efficiency}};
}

RingBatch Rings::read_all() const {
  RingBatch all;
  for_each_batch([&](const RingBatch& batch) {
    all.ring.append_range(batch.ring);
    all.pixel.append_range(batch.pixel);
    all.phase.append_range(batch.phase);
    all.signal.append_range(batch.signal);
    all.weight.append_range(batch.weight);
    all.q_weight.append_range(batch.q_weight);
    all.u_weight.append_range(batch.u_weight);
    all.sample.append_range(batch.sample);
  });
  return all;
}

Index choose_items_per_batch(Index item_count, Index rows_per_item) {
  constexpr Index kBatchCount = 32;  // balances the load for any thread count
  return ceil_div(std::clamp<Index>(item_count * rows_per_item / kBatchCount, 1 << 14, 1 << 20),
                  rows_per_item);
}

RingIndex index_rings(const RingBatch& batch) {
  constexpr Index kCacheSize = 1 << 15;  // holds a mission's rings without collisions
  std::vector<std::pair<std::int32_t, std::int32_t>> cache(kCacheSize, {-1, 0});
  std::unordered_map<std::int32_t, std::int32_t> index_by_number;
  RingIndex ring_index{{}, UninitialisedVector<std::int32_t>(batch.size())};
  for (Index i = 0; i < batch.size(); ++i) {
    const std::int32_t number = batch.ring[i];
    auto& entry = cache[number % kCacheSize];
    if (entry.first != number) {
      const auto [found, is_new] = index_by_number.try_emplace(number, ring_index.numbers.size());
      if (is_new) ring_index.numbers.push_back(number);
      entry = *found;
    }
    ring_index.indices[i] = entry.second;
  }
  return ring_index;
}

void require_polarisation_efficiency(double efficiency, const std::string& source) {
  require(efficiency >= 0 && efficiency <= 1,
          "{}: the polarisation efficiency must be from 0 to 1, not {}", source, efficiency);
}

Rings read_rings(const RingInput& input) {
  const RingColumns columns =
      input.arrays ? open_ring_arrays(*input.arrays, input.name) : open_ring_file(input.name);
  const Index batch_size = choose_items_per_batch(columns.row_count);
  Rings rings = columns.header;
  rings.is_polarised = columns.psi_column.has_value();
  require_polarisation_efficiency(rings.polarisation_efficiency, rings.source);
  rings.batch_count = ceil_div(columns.row_count, batch_size);
  rings.read = [parser = RingParser(columns), batch_size, row_count = columns.row_count](
                   Index index, RingBatch& batch) {
    parser.read(index * batch_size, std::min((index + 1) * batch_size, row_count), batch);
  };
  return rings;
}

Index write_rings(const std::string& path, const Rings& rings, const Record& header,
                  const Ranks& ranks) {
  if (!ranks.is_root()) {
    rings.for_each_batch([&](const RingBatch& local) {
      ranks.gather(MessageBuffer::from_arrays(local.ring, local.pixel, local.phase, local.signal,
                                              local.weight, local.q_weight, local.u_weight));
    });
    return 0;
  }
  std::vector<float> psi;
  const auto make_columns = [&](const RingBatch& batch) {
    std::vector<FitsColumn> columns{{"RING", batch.ring},
                                    {"PIXEL", batch.pixel},
                                    {"PHASE", batch.phase, "rad"},
                                    {"SIGNAL", batch.signal, rings.unit},
                                    {"WEIGHT", batch.weight}};
    psi = batch.compute_angles();
    if (rings.is_polarised) columns.push_back({"PSI", psi, "rad"});
    return columns;
  };
  Index row_count = 0;
  const auto stream = [&](const AppendRows& append) {
    rings.for_each_batch([&](const RingBatch& local) {
      for (MessageBuffer& message : ranks.gather({})) {
        RingBatch received;
        const bool is_local = !message.has_unread_data();
        if (!is_local) {
          message.unpack(received.ring, received.pixel, received.phase, received.signal,
                         received.weight, received.q_weight, received.u_weight);
        }
        const RingBatch& batch = is_local ? local : received;
        append(make_columns(batch));
        row_count += batch.size();
      }
    });
  };
  write_fits(path, header, {FitsTable{"RINGS", make_columns({}), rings.make_keywords(), stream}});
  return row_count;
}

}  // namespace skytape
