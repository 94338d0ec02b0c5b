#pragma once

#include "base/portable.h"

namespace skytape {

// Slope 0 is ReLU and slope 1 is no activation. The output has the input's sign, so a backward
// pass needs only the output.
struct LeakyRelu {
  float slope;
  SKYTAPE_PORTABLE float operator()(float x) const { return x < 0 ? slope * x : x; }
  SKYTAPE_PORTABLE float backward(float y, float dy) const { return y > 0 ? dy : slope * dy; }
};

}  // namespace skytape
