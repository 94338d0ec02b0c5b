#pragma once

#include "autograd/tape.h"
#include "ops/kernels.h"

namespace skytape {

// A layer's weight, in PyTorch's layout, and its bias. They are trained or frozen together.
struct Layer {
  Tensor weight;
  Tensor bias;

  void check_shapes(std::string_view op, const Shape& expected, Index out_count) const {
    require(weight.shape() == expected && bias.shape() == Shape{out_count} &&
                bias.needs_gradient() == weight.needs_gradient(),
            "{}: expected weight {} and bias [{}], got {} and {}", op, expected, out_count,
            weight.shape(), bias.shape());
  }
  LayerGradient get_gradient(Tape& tape) const {
    return {tape.gradient(weight).data(), tape.gradient(bias).data()};
  }
};

}  // namespace skytape
