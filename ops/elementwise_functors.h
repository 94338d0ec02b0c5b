#pragma once

#include <cmath>

#include "autograd/launch.h"
#include "ops/leaky_relu.h"

namespace skytape {

struct Activate {
  LeakyRelu activation;
  const float* x;
  float* y;
  SKYTAPE_PORTABLE void operator()(Index i) const { y[i] = activation(x[i]); }
};
SKYTAPE_KERNEL(ForEach<Activate>);

struct ActivateBackward {
  LeakyRelu activation;
  const float* y;
  const float* dy;
  float* dx;
  SKYTAPE_PORTABLE void operator()(Index i) const { dx[i] = activation.backward(y[i], dy[i]); }
};
SKYTAPE_KERNEL(ForEach<ActivateBackward>);

struct ScaleRows {
  const float* factors;
  const float* x;
  float* y;
  SKYTAPE_PORTABLE void operator()(Element i) const { y[i] = factors[i.row] * x[i]; }
};
SKYTAPE_KERNEL(ForEach<ScaleRows>);

struct ScaleColumns {
  const float* factors;
  const float* x;
  float* y;
  SKYTAPE_PORTABLE void operator()(Element i) const { y[i] = factors[i.column] * x[i]; }
};
SKYTAPE_KERNEL(ForEach<ScaleColumns>);

struct SubtractFromRows {
  const float* offsets;
  const float* x;
  float* y;
  SKYTAPE_PORTABLE void operator()(Element i) const { y[i] = x[i] - offsets[i.row]; }
};
SKYTAPE_KERNEL(ForEach<SubtractFromRows>);

struct ScaleByScalar {
  float factor;
  const float* scalar;
  const float* x;
  float* y;
  SKYTAPE_PORTABLE void operator()(Index i) const { y[i] = factor * *scalar * x[i]; }
};
SKYTAPE_KERNEL(ForEach<ScaleByScalar>);

// The extent is [items · plane_count, pixel_count].
struct ScalePlanes {
  const float* factors;
  Index factor_count, plane_count, pixel_count;
  const float* x;
  float* y;
  SKYTAPE_PORTABLE void operator()(Element i) const {
    y[i] = factors[i.row / plane_count % factor_count * pixel_count + i.column] * x[i];
  }
};
SKYTAPE_KERNEL(ForEach<ScalePlanes>);

struct SquareRoot {
  const float* x;
  float* y;
  SKYTAPE_PORTABLE void operator()(Index i) const { y[i] = sqrtf(x[i] < 0 ? 0 : x[i]); }
};
SKYTAPE_KERNEL(ForEach<SquareRoot>);

struct DivideRows {
  const float* divisors;
  const float* x;
  float* y;
  SKYTAPE_PORTABLE void operator()(Element i) const { y[i] = x[i] * (1 / divisors[i.row]); }
};
SKYTAPE_KERNEL(ForEach<DivideRows>);

struct RepeatRows {
  Index row_count, column_count;  // of x
  const float* x;
  float* y;
  SKYTAPE_PORTABLE void operator()(Element i) const {
    y[i] = x[i.row % row_count * column_count + i.column];
  }
};
SKYTAPE_KERNEL(ForEach<RepeatRows>);

// The extent is [images · height, width].
struct ResizeAboutCentre {
  Index in_height, in_width, height, width;
  const float* x;
  float* y;
  SKYTAPE_PORTABLE void operator()(Element i) const {
    const Index row = i.row % height + (in_height - height) / 2;
    const Index column = i.column + (in_width - width) / 2;
    const Index row_start = (i.row / height * in_height + row) * in_width;
    const bool is_inside = (row >= 0) & (row < in_height) & (column >= 0) & (column < in_width);
    y[i] = is_inside ? x[row_start + column] : 0;
  }
};
SKYTAPE_KERNEL(ForEach<ResizeAboutCentre>);

struct VarianceLoss {
  const float* log_variance;
  const float* error;
  const float* weight;
  SKYTAPE_PORTABLE double operator()(Index i) const {
    return weight[i] * (log_variance[i] + square(error[i]) * expf(-log_variance[i]));
  }
};
SKYTAPE_KERNEL(SumRows<VarianceLoss>);

struct VarianceLossBackward {
  VarianceLoss loss;
  float scale;
  const float* dy;
  float* dx;
  SKYTAPE_PORTABLE void operator()(Index i) const {
    dx[i] =
        scale * *dy * loss.weight[i] * (1 - square(loss.error[i]) * expf(-loss.log_variance[i]));
  }
};
SKYTAPE_KERNEL(ForEach<VarianceLossBackward>);

struct LoadValue {
  const float* x;
  SKYTAPE_PORTABLE double operator()(Index i) const { return x[i]; }
};
SKYTAPE_KERNEL(SumRows<LoadValue>);

struct DotTerm {
  const float* a;
  const float* b;
  SKYTAPE_PORTABLE double operator()(Index i) const { return static_cast<double>(a[i]) * b[i]; }
};
SKYTAPE_KERNEL(SumRows<DotTerm>);

}  // namespace skytape
