#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/portable.h"

namespace skytape {

// An estimate of a variance ratio, in a form that adds over cells. Its relative variance is one
// over `galaxy_count`, an effective number.
struct VarianceSum {
  double galaxy_count = 0;
  double ratio_sum = 0;  // the ratio times galaxy_count

  double get_ratio() const { return ratio_sum / galaxy_count; }
  VarianceSum operator+(VarianceSum other) const {
    return {galaxy_count + other.galaxy_count, ratio_sum + other.ratio_sum};
  }
  VarianceSum operator-(VarianceSum other) const {
    return {galaxy_count - other.galaxy_count, ratio_sum - other.ratio_sum};
  }
};

// A rectangle of cells. Index 0 is x and 1 is y, and `last` is exclusive.
struct CellBox {
  std::array<Index, 2> first, last;
};

struct NoiseRegion {
  CellBox box;
  double variance_ratio;
};

// Partitions a grid of cells into rectangles of constant variance, by a regression tree that keeps
// only significant splits. A uniform field is not split, and an edge stays sharp. The sum of the
// cells must have a positive ratio.
std::vector<NoiseRegion> find_noise_regions(std::span<const VarianceSum> cells, Index height,
                                            Index width);

}  // namespace skytape
