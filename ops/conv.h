#pragma once

#include "ops/layer.h"

namespace skytape {

// The input of a convolution: x, resampled as it is read, then the channels of the optional `skip`.
struct ConvInput {
  Tensor x;
  Resample resample = Resample::kNone;
  Tensor skip;
};

inline ConvInput make_pooled_input(const Tensor& x) { return {x, Resample::kPool, {}}; }
inline ConvInput make_upsampled_input(Tensor x, Tensor skip) {
  return {std::move(x), Resample::kUpsample, std::move(skip)};
}

// A zero-padded 3×3 convolution with weight [out, in, 3, 3], then bias and leaky ReLU.
Tensor conv3x3(const ConvInput& input, const Layer& layer, float slope = 0);

}  // namespace skytape
