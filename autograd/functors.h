#pragma once

// The element-wise functors that Tensor and Tape use.

#include "autograd/launch.h"

namespace skytape {

struct Fill {
  float value;
  float* y;
  SKYTAPE_PORTABLE void operator()(Index i) const { y[i] = value; }
};
SKYTAPE_KERNEL(ForEach<Fill>);

struct Scale {
  float factor;
  const float* x;
  float* y;
  SKYTAPE_PORTABLE void operator()(Index i) const { y[i] = factor * x[i]; }
};
SKYTAPE_KERNEL(ForEach<Scale>);

struct AddScaled {
  const float* a;
  float factor;
  const float* b;
  float* y;
  SKYTAPE_PORTABLE void operator()(Index i) const { y[i] = a[i] + factor * b[i]; }
};
SKYTAPE_KERNEL(ForEach<AddScaled>);

}  // namespace skytape
