#pragma once

#include <string>
#include <vector>

#include "io/array_view.h"
#include "massmap/linear/spectrum_functors.h"

namespace skytape {

// C_ℓ as a table on the host. SpectrumView defines its interpolation.
class PowerSpectrum {
 public:
  PowerSpectrum(std::vector<double> ell, std::vector<double> power);
  PowerSpectrum(const SpectrumModel& model, double pixel_arcmin);
  static PowerSpectrum read(const TableInput& input);

  double operator()(double ell) const {
    return SpectrumView{ell_.data(), power_.data(), std::ssize(ell_)}(ell);
  }
  const std::vector<double>& ell() const { return ell_; }
  const std::vector<double>& power() const { return power_; }

 private:
  std::vector<double> ell_, power_;
};

}  // namespace skytape
