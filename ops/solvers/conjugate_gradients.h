#pragma once

#include <functional>

#include "autograd/tensor.h"
#include "base/progress.h"

namespace skytape {

struct SolverOptions {
  double tolerance = 1e-5;  // on the residual's norm, relative to the right-hand side's
  Index max_iterations = 2000;
  Index system_count = 1;  // independent systems of equal size, concatenated in each tensor
  // An approximate inverse of the matrix, or null. It also weights the norms of `tolerance`.
  std::function<Tensor(const Tensor&)> preconditioner;
};

struct Solution {
  Tensor x;
  Index iteration_count;  // of the slowest system
  bool has_converged;     // in all systems
};

// Solves matrix(x) = rhs for a symmetric positive semi-definite matrix. Each iteration is one Step.
// Each system stops at its own tolerance, so its solution does not depend on the others.
Solution solve_conjugate_gradients(const std::function<Tensor(const Tensor&)>& matrix,
                                   const Tensor& rhs, const SolverOptions& options = {},
                                   const Progress& progress = ignore_progress);

}  // namespace skytape
