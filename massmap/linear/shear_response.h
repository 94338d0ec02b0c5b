#pragma once

#include "ops/fourier/frequency.h"

namespace skytape {

struct ShearResponse {
  double real, imaginary;
};

// γ̂ = (kx + i ky)² / |k|² · κ̂. A constant κ has no shear.
SKYTAPE_PORTABLE inline ShearResponse compute_shear_response(Frequency k) {
  const double norm = k.x * k.x + k.y * k.y;
  if (norm == 0) return {0, 0};
  return {(k.x * k.x - k.y * k.y) / norm, 2 * k.x * k.y / norm};
}

}  // namespace skytape
