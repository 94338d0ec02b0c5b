#pragma once

#include <span>

#include "autograd/tensor.h"

namespace skytape {

// Concatenates [n, h, w] or [n, h, w, c] images along the channel axis. An [n, c] input is
// broadcast over the pixels and gets no gradient. The first input must be an image.
Tensor stack_channels(std::span<const Tensor> inputs);

// Images of [n, h, w] → [n, planes, h, w]. Not differentiable.
Tensor stack_planes(std::initializer_list<Tensor> planes);

// [n, h, w, c] → [n, h, w].
Tensor select_channel(const Tensor& x, Index channel);

}  // namespace skytape
