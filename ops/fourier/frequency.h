#pragma once

#include <cmath>
#include <numbers>

#include "base/portable.h"

namespace skytape {

// A frequency in cycles per pixel, in [-0.5, 0.5).
struct Frequency {
  double y, x;
};

SKYTAPE_PORTABLE constexpr double compute_frequency(Index index, Index size) {
  return static_cast<double>(2 * index < size ? index : index - size) / static_cast<double>(size);
}

SKYTAPE_PORTABLE inline double gaussian_response(Frequency k, double rms_pixels) {
  return std::exp(-2 * square(std::numbers::pi * rms_pixels) * (k.x * k.x + k.y * k.y));
}

}  // namespace skytape
