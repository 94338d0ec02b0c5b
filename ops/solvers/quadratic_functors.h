#pragma once

#include "autograd/launch.h"

namespace skytape {

// The three terms nearly cancel in a good fit, so they are summed in float64.
struct QuadraticTerm {
  const float* x;
  const float* product;
  const float* rhs;
  double constant;  // Quadratic::constant divided by the element count

  SKYTAPE_PORTABLE double operator()(Index i) const {
    return constant + x[i] * (product[i] - 2.0 * rhs[i]);
  }
};
SKYTAPE_KERNEL(SumRows<QuadraticTerm>);

struct QuadraticBackward {
  const float* product;
  const float* rhs;
  const float* dy;
  float* dx;

  SKYTAPE_PORTABLE void operator()(Index i) const { dx[i] = 2 * *dy * (product[i] - rhs[i]); }
};
SKYTAPE_KERNEL(ForEach<QuadraticBackward>);

}  // namespace skytape
