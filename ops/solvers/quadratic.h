#pragma once

#include <functional>

#include "autograd/tensor.h"

namespace skytape {

// The loss xᵀ A x - 2 rhsᵀ x + constant, whose minimum solves A x = rhs. Loss and gradient
// together cost one product with A.
struct Quadratic {
  std::function<Tensor(const Tensor&)> matrix;  // A, which is symmetric
  Tensor rhs;
  double constant = 0;

  Tensor operator()(const Tensor& x) const;
};

}  // namespace skytape
