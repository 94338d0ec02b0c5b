#pragma once

// Power spectra on the device, for a batch of maps.

#include <span>

#include "autograd/tensor.h"
#include "massmap/linear/power_spectrum.h"

namespace skytape {

// Spectra of one length.
struct SpectrumTables {
  // Uninitialised.
  SpectrumTables(Context& context, Index table_count, Index table_size)
      : count(table_count), size(table_size), values(context, 2 * count * size) {}
  SpectrumTables(Context& context, std::span<const PowerSpectrum> spectra);

  std::vector<PowerSpectrum> read() const;

  Index count, size;
  Array<double> values;  // [count, 2, size]: ℓ, then C_ℓ
};

// The variance that each mode of a grid has, on the scale where white noise of rms σ has σ². Item i
// takes spectrum i % spectra.count, and likewise its pixel size.
class ModePower {
 public:
  ModePower(const SpectrumTables& spectra, Index height, Index width,
            const Array<double>& pixel_arcmin);

  Index item_count() const { return power_.shape()[0]; }
  const Tensor& quadrants() const { return power_; }
  const ModeGrids& grids() const { return grids_; }

  // formula(item, power, frequency), in the shape of a FourierFilter's gains.
  template <class Formula>
  Tensor transform(const Formula& formula) const {
    Tensor values(power_.context(), power_.shape());
    for_each(power_.context(), {item_count() * grids_.row_count(), grids_.column_count()},
             TransformModes<Formula>{grids_, formula, power_.data(), values.data()});
    return values;
  }

  // Each item's mean over all modes, of values in that shape.
  Tensor compute_means(const Tensor& values) const;

 private:
  Array<double> pixel_arcmin_;
  ModeGrids grids_;
  Tensor power_;
};

// The bands of each item, as [item_count, bands]. Some may be empty.
template <class Terms>
Array<ModeBand> sum_bands(Context& context, const ModeGrids& grids, Index item_count,
                          const Terms& terms) {
  const auto max_size = static_cast<double>(std::max(grids.height, grids.width));
  const Index band_count = std::lround(ModeBand::kPerEFold * std::log(max_size)) + 1;
  const Array<ModeBand> row_sums(context, item_count * band_count * grids.height);
  Array<ModeBand> bands(context, item_count * band_count);
  for_each(context, {bands.size(), grids.height},
           SumBandRow<Terms>{grids, band_count, terms, row_sums.data()});
  for_each(context, bands.size(), SumBandRows{grids.height, row_sums.data(), bands.data()});
  return bands;
}

}  // namespace skytape
