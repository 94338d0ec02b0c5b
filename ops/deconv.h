#pragma once

// Circular deconvolutions (transposed convolutions) with 8 taps at stride 4.

#include <span>

#include "ops/layer.h"

namespace skytape {

// [rings, length, in] → [rings, length · 4^depth, out] through a stack of layers with weights
// [in, out, 8] and a leaky ReLU between them. Each ring is periodic. The stack is one op so that
// a ring's hidden layers never leave the cache.
Tensor deconv1d(const Tensor& x, std::span<const Layer> layers, float slope);

// [batch, h, w, in] → [batch, 4h, 4w, out] with weight [in, out, 8, 8], then bias and leaky ReLU.
// Columns are periodic; the first and last rows are replicated.
Tensor deconv2d(const Tensor& x, const Layer& layer, float slope);

}  // namespace skytape
