#pragma once

#include "ops/layer.h"

namespace skytape {

// [..., in] → [..., out], with weight [out, in]. On images this is a 1×1 convolution.
Tensor dense(const Tensor& x, const Layer& layer);

}  // namespace skytape
