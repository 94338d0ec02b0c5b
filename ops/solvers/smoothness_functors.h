#pragma once

#include "autograd/launch.h"

namespace skytape {

// The weights of a quadratic penalty on a grid with periodic columns.
struct Smoothness {
  float along_rows = 0;      // on differences between adjacent columns
  float across_rows = 0;     // on differences between adjacent mean-subtracted rows
  float row_means = 0;       // on the square of each row's mean
  float within_rows = 0;     // on each cell's difference from its row's mean
  Index rows_per_block = 0;  // if positive, `across_rows` applies only within such blocks
};

// Adds the penalty matrix times x to y. The first and last columns are a separate pass, so that the
// interior loop vectorises.
template <bool kAtEdges>
struct AddSmoothnessGradient {
  Smoothness weights;
  Index rows_per_block, column_count;
  const float* x;
  const float* means;
  float* y;

  SKYTAPE_PORTABLE void operator()(Element element) const {
    const Index row = element.row;
    const Index column = kAtEdges ? element.column * (column_count - 1) : element.column + 1;
    const Index above = row % rows_per_block > 0 ? row - 1 : row;
    const Index below = (row + 1) % rows_per_block > 0 ? row + 1 : row;
    const Index i = row * column_count + column;
    const float left = x[kAtEdges && column == 0 ? i + column_count - 1 : i - 1];
    const float right = x[kAtEdges && column == column_count - 1 ? i - column_count + 1 : i + 1];
    const float centred = x[i] - means[row];
    const float neighbour_sum = (x[above * column_count + column] - means[above]) +
                                (x[below * column_count + column] - means[below]);
    y[i] += weights.along_rows * (2 * x[i] - left - right) +
            weights.across_rows * (2 * centred - neighbour_sum) + weights.within_rows * centred +
            weights.row_means / static_cast<float>(column_count) * means[row];
  }
};
SKYTAPE_KERNEL(ForEach<AddSmoothnessGradient<false>>);
SKYTAPE_KERNEL(ForEach<AddSmoothnessGradient<true>>);

}  // namespace skytape
