#include "massmap/linear/mode_power.h"

namespace skytape {

// A shorter table is extrapolated with its ℓ⁻² tail.
SpectrumTables::SpectrumTables(Context& context, std::span<const PowerSpectrum> spectra)
    : count(std::ssize(spectra)), size(0) {
  for (const PowerSpectrum& spectrum : spectra) size = std::max(size, std::ssize(spectrum.ell()));
  std::vector<double> tables;
  for (const PowerSpectrum& spectrum : spectra) {
    std::vector<double> ell = spectrum.ell();
    std::vector<double> power = spectrum.power();
    while (std::ssize(ell) < size) {
      ell.push_back(1.01 * ell.back());
      power.push_back(spectrum(ell.back()));
    }
    tables.append_range(ell);
    tables.append_range(power);
  }
  values = Array(context, tables);
}

std::vector<PowerSpectrum> SpectrumTables::read() const {
  const std::vector<double> tables = values.read();
  std::vector<PowerSpectrum> spectra;
  for (auto ell = tables.begin(); ell != tables.end(); ell += 2 * size) {
    spectra.emplace_back(std::vector(ell, ell + size), std::vector(ell + size, ell + 2 * size));
  }
  return spectra;
}

ModePower::ModePower(const SpectrumTables& spectra, Index height, Index width,
                     const Array<double>& pixel_arcmin)
    : pixel_arcmin_(pixel_arcmin),
      grids_{height, width, pixel_arcmin.data(), pixel_arcmin.size()},
      power_(pixel_arcmin.context(), {std::max(spectra.count, pixel_arcmin.size()),
                                      grids_.row_count(), grids_.column_count()}) {
  for_each(
      power_.context(), {item_count() * grids_.row_count(), grids_.column_count()},
      EvaluateModePower{grids_, spectra.values.data(), spectra.count, spectra.size, power_.data()});
}

Tensor ModePower::compute_means(const Tensor& values) const {
  Tensor means(power_.context(), {item_count()});
  sum_rows(power_.context(), {item_count(), values.size() / item_count()},
           LoadMirroredMode{grids_, values.data()},
           1 / static_cast<float>(grids_.height * grids_.width), means.data());
  return means;
}

}  // namespace skytape
