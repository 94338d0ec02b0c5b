#include "mapmaking/decoder/cell_grid.h"

#include <cmath>
#include <limits>

#include "base/error.h"
#include "ops/segments/segment_functors.h"

namespace skytape {

GridSampler::GridSampler(const Scan& scan, const CellGrid& grid, InterpolationKind kind)
    : scan_(scan), grid_(grid) {
  require(grid.size(scan) <= std::numeric_limits<std::int32_t>::max(),
          "{}: a grid of {} x {} cells exceeds the limit of 2^31", scan.source,
          grid.row_count(scan), grid.column_count);
  if (kind == InterpolationKind::kLinear) {
    cells_per_observation_ = grid.rows_per_detector > 0 ? 4 : 2;
  }
  std::vector<RingRows> rows;
  for (Index r = 0; const auto& [detector, number] : scan.rings) {
    const double position = grid.get_row_position(number) - (cells_per_observation_ == 4 ? 0.5 : 0);
    const auto get_first_cell = [&, d = detector](Index row_offset) {
      const Index row = static_cast<Index>(std::floor(position)) + row_offset;
      return static_cast<std::int32_t>(
          grid.column_count * (grid.rows_per_detector == 0
                                   ? r
                                   : d * grid.rows_per_detector +
                                         std::clamp<Index>(row, 0, grid.rows_per_detector - 1)));
    };
    rows.push_back({get_first_cell(0), get_first_cell(1),
                    static_cast<float>(position - std::floor(position))});
    ++r;
  }
  rows_ = upload(*scan.context, std::move(rows));
}

void GridSampler::find_cells(const PixelChunk& chunk, const float* factors, std::int32_t* cells,
                             float* weights) const {
  const FindNearestCells nearest{
      {grid_.column_count}, rows_.data(), chunk.ring, chunk.phase, cells};
  if (cells_per_observation_ == 1) return chunk.for_each_observation(nearest);
  chunk.for_each_observation(FindLinearCells{nearest, cells_per_observation_, factors, weights});
}

Interpolation GridSampler::make_interpolation(const PixelChunk& chunk) const {
  const auto cells =
      allocate_reusable<std::int32_t>(chunk.context, cells_per_observation_ * chunk.size());
  SharedSpan<float> weights;
  if (cells_per_observation_ > 1) weights = allocate_reusable<float>(chunk.context, cells.size());
  find_cells(chunk, nullptr, cells.data(), weights.data());
  return {chunk.context, grid_.size(scan_), cells, weights, cells_per_observation_};
}

LazySignal GridSampler::interpolate(const Array<float>& cells) const {
  return [sampler = *this, cells](const PixelChunk& chunk) {
    const Samples values = chunk.allocate_samples();
    sampler.make_interpolation(chunk).apply(cells, values);
    return values;
  };
}

Observations GridSampler::list_observations() const {
  Context& context = *scan_.context;
  const Index entry_count = cells_per_observation_ * scan_.get_fit_size();
  const SharedSpan<std::int32_t> cells(context, entry_count);
  Observations observations = scan_.list_observations(cells);
  if (cells_per_observation_ > 1) {
    observations.cell = cells;
    observations.cells_per_observation = cells_per_observation_;
    for (SharedSpan<float>* column : {&observations.q_weight, &observations.u_weight}) {
      if (column->empty()) continue;
      const SharedSpan<float> repeated(context, entry_count);
      for_each(context, entry_count,
               RepeatSamples{cells_per_observation_, column->data(), repeated.data()});
      *column = repeated;
    }
    observations.weight = {context, entry_count};
    observations.offsets = {context, scan_.fit_pixel_count + 1};
    for_each(
        context, scan_.fit_pixel_count + 1,
        ScaleOffsets{cells_per_observation_, scan_.offsets.data(), observations.offsets.data()});
  }
  scan_.for_each_chunk(scan_.get_fit_chunks(), [&](const PixelChunk& chunk) {
    const Index first = cells_per_observation_ * chunk.first;
    find_cells(chunk, chunk.weight, observations.cell.data() + first,
               observations.weight.data() + first);
  });
  return observations;
}

}  // namespace skytape
