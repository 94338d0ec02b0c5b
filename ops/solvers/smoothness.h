#pragma once

#include "autograd/tensor.h"
#include "ops/solvers/smoothness_functors.h"

namespace skytape {

// Adds the penalty matrix times `grid` to `sum`, and returns `sum`. Not differentiable.
Tensor add_smoothness_gradient(const Tensor& grid, const Smoothness& weights, Tensor sum);

// The quadratic penalty of a [rows, columns] grid, as defined by `weights`.
Tensor compute_roughness(const Tensor& grid, const Smoothness& weights);

}  // namespace skytape
