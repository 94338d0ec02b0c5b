#pragma once

#include "base/portable.h"

namespace skytape {

// Gauss-Jordan elimination of a row-major [size, size] matrix, which it overwrites. The solution
// replaces `rhs`. An unknown gets zero if the others explain all but 1e-7 of its squared norm.
SKYTAPE_PORTABLE inline void solve_normal_equations(Index size, double* matrix, double* rhs,
                                                    const double* norms) {
  constexpr double kMinIndependentFraction = 1e-7;
  for (Index k = 0; k < size; ++k) {
    double* pivot_row = matrix + k * size;
    const double inverse = pivot_row[k] > kMinIndependentFraction * norms[k] ? 1 / pivot_row[k] : 0;
    for (Index column = 0; column < size; ++column) pivot_row[column] *= inverse;
    rhs[k] *= inverse;
    for (Index row = 0; row < size; ++row) {
      const double factor = row == k ? 0 : matrix[row * size + k];
      for (Index column = 0; column < size; ++column) {
        matrix[row * size + column] -= factor * pivot_row[column];
      }
      rhs[row] -= factor * rhs[k];
    }
  }
}

}  // namespace skytape
