#pragma once

#include "massmap/linear/shear_field.h"

namespace skytape {

inline constexpr double kFwhmPerRms = 2.3548200450309493;  // √(8 ln 2)

// A*γ, smoothed by a Gaussian: its real part is the E mode, and its imaginary part the B mode.
class KaiserSquires {
 public:
  KaiserSquires(const ShearField& field, double fwhm_arcmin);

  Tensor compute_e_mode(const Tensor& gamma) const { return e_filter_.apply_transposed(gamma); }
  Tensor compute_b_mode(const Tensor& gamma) const;

  // One over the rms noise of either mode, on the field. It is zero where the coverage is low.
  std::vector<float> compute_inverse_noise() const;

 private:
  const ShearField& field_;
  FourierFilter e_filter_;
};

}  // namespace skytape
