#pragma once

#include <cstdint>

#include "autograd/shape.h"
#include "base/choices.h"
#include "mapmaking/decoder/grid_functors.h"
#include "mapmaking/scan/scan.h"
#include "ops/segments/crossing_table.h"

namespace skytape {

// A time-by-phase grid for each detector.
struct CellGrid {
  Index rows_per_detector;  // or zero for a row per ring
  Index column_count;
  RingRange ring_range;  // the rings that those rows cover

  Index row_count(const Scan& scan) const {
    return rows_per_detector > 0 ? rows_per_detector * scan.detector_count : std::ssize(scan.rings);
  }
  Index size(const Scan& scan) const { return row_count(scan) * column_count; }

  // In units of rows, with row k from k to k + 1.
  double get_row_position(Index ring_number) const {
    return ring_range.get_fraction(ring_number) * static_cast<double>(rows_per_detector);
  }
};

enum class InterpolationKind : std::uint8_t { kConstant, kLinear };
inline constexpr Choices<InterpolationKind, 2> kInterpolationKinds{{"constant", "linear"}};

// Interpolates a grid at the scan's observations: only in phase if it has a row per ring.
class GridSampler {
 public:
  GridSampler(const Scan& scan, const CellGrid& grid, InterpolationKind kind);

  Shape shape() const { return {grid_.row_count(scan_), grid_.column_count}; }

  Interpolation make_interpolation(const PixelChunk& chunk) const;

  // The signal holds a reference to `cells`, which must not be modified.
  LazySignal interpolate(const Array<float>& cells) const;

  // The fitted pixels' cells.
  Observations list_observations() const;

 private:
  // `factors` scale each observation's weights, unless null.
  void find_cells(const PixelChunk& chunk, const float* factors, std::int32_t* cells,
                  float* weights) const;

  const Scan& scan_;
  CellGrid grid_;
  Index cells_per_observation_ = 1;
  SharedSpan<RingRows> rows_;
};

}  // namespace skytape
