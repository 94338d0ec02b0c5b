#pragma once

#include "massmap/linear/shear_response.h"
#include "ops/fourier/fourier_filter.h"

namespace skytape {

inline std::complex<double> get_shear_gain(Frequency k) {
  const ShearResponse response = compute_shear_response(k);
  return {response.real, response.imaginary};
}

// A: κ [n, h, w] → γ [n, 2, h, w] on a periodic grid.
inline FourierFilter make_shear_operator(Context& context, Index height, Index width) {
  return {context, height, width, 2, get_shear_gain};
}

}  // namespace skytape
