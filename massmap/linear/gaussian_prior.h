#pragma once

#include <optional>

#include "massmap/linear/spectrum_fit.h"
#include "massmap/linear/wiener.h"

namespace skytape {

// The fixed or fitted spectra of a field's loaded maps, and derived objects, all computed lazily.
class GaussianPrior {
 public:
  GaussianPrior(const ShearField& field, const std::optional<PowerSpectrum>& fixed)
      : field_(field) {
    if (fixed) fixed_.emplace(field.context(), std::span(&*fixed, 1));
  }

  bool is_fitted() const { return !fixed_; }

  // Call when the field loads other maps.
  void invalidate() {
    if (fixed_) return;
    fitted_.reset();
    power_.reset();
    wiener_.reset();
  }

  // The fixed spectrum, or one fitted spectrum per map.
  const SpectrumTables& get_spectra() {
    if (fixed_) return *fixed_;
    if (!fitted_) fitted_ = fit_spectra(field_);
    return fitted_->spectra;
  }

  const ModePower& get_power() {
    if (power_) return *power_;
    return power_.emplace(get_spectra(), field_.height(), field_.width(),
                          field_.device_pixel_arcmin());
  }

  const Wiener& get_wiener() { return wiener_ ? *wiener_ : wiener_.emplace(field_, get_power()); }

  // Null unless a fit was needed.
  Tensor get_amplitudes() const { return fitted_ ? fitted_->amplitudes : Tensor(); }

 private:
  const ShearField& field_;
  std::optional<SpectrumTables> fixed_;
  std::optional<FittedSpectra> fitted_;
  std::optional<ModePower> power_;
  std::optional<Wiener> wiener_;
};

}  // namespace skytape
