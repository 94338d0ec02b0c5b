#include "massmap/results/prior_check.h"

#include <cmath>
#include <complex>

#include "base/error.h"

namespace skytape {
namespace {

// The mean of |γ|² over square blocks of pixels, about each map's mean.
struct BlockVariance {
  double total;         // with the noise
  double signal;        // from products of distinct pixels, so that SIGMA need not be accurate
  double signal_error;  // the standard error that the noise gives it
};

BlockVariance measure_block_variance(const ShearMaps& shear, Index block_size) {
  constexpr Index kMaxMapCount = 4;
  struct BlockSum {
    std::complex<double> shear;
    double weight = 0, weight_squared = 0, power = 0, power_squared = 0;
  };
  const Cube& sigma = shear.sigma;
  const Index block_width = ceil_div(sigma.width, block_size);
  BlockSum total;
  double block_power = 0;
  double block_weight = 0;
  double product_variance = 0;
  for (Index map = 0; map < std::min(shear.g1.count, kMaxMapCount); ++map) {
    const auto for_each_observed = [&](const auto& visit) {
      for (Index i = 0; i < sigma.pixel_count(); ++i) {
        if (sigma.values[i] == 0) continue;
        visit(i, 1 / square<double>(sigma.values[i]),
              std::complex<double>(shear.g1.get_map(map)[i], shear.g2.get_map(map)[i]));
      }
    };
    BlockSum field;
    for_each_observed([&](Index /*index*/, double weight, std::complex<double> gamma) {
      field.shear += weight * gamma;
      field.weight += weight;
    });
    const std::complex<double> mean = field.shear / field.weight;
    std::vector<BlockSum> blocks(ceil_div(sigma.height, block_size) * block_width);
    for_each_observed([&](Index i, double weight, std::complex<double> gamma) {
      BlockSum& block =
          blocks[i / sigma.width / block_size * block_width + i % sigma.width / block_size];
      const std::complex<double> weighted = weight * (gamma - mean);
      block.shear += weighted;
      block.weight += weight;
      block.weight_squared += square(weight);
      block.power += std::norm(weighted);
      block.power_squared += square(std::norm(weighted));
    });
    for (const BlockSum& block : blocks) {
      block_power += std::norm(block.shear);
      block_weight += square(block.weight);
      product_variance += square(block.power) - block.power_squared;
      total.power += block.power;
      total.weight_squared += block.weight_squared;
    }
  }
  const double pair_weight = block_weight - total.weight_squared;
  if (pair_weight <= 1e-6 * block_weight) return {block_power / block_weight, 0, HUGE_VAL};
  return {block_power / block_weight, (block_power - total.power) / pair_weight,
          std::sqrt(product_variance) / pair_weight};
}

// ∫ ℓ C_ℓ W² dℓ / 2π between the block's scale and the field's, with Gaussians for both windows.
double predict_block_variance(const PowerSpectrum& spectrum, double block_arcmin,
                              double field_arcmin) {
  constexpr double kLogStep = 0.05;
  constexpr int kStepCount = 360;  // up to ℓ = 6e7, beyond the smallest pixel
  double variance = 0;
  for (int step = 0; step < kStepCount; ++step) {
    const double ell = std::exp(kLogStep * step);
    const auto compute_window = [&](double arcmin) {
      return std::exp(-square(ell * arcmin * kArcmin) / 12);
    };
    variance +=
        square(ell) * spectrum(ell) * (compute_window(block_arcmin) - compute_window(field_arcmin));
  }
  return variance * kLogStep / (2 * std::numbers::pi);
}

}  // namespace

void check_prior_spectrum(const ShearMaps& shear, const PowerSpectrum& spectrum,
                          const std::string& spectrum_path, bool with_bounds) {
  constexpr double kMinSignificance = 6;
  constexpr double kMaxRatio = 10;         // of variances; also the range of ordinary spectra
  constexpr double kMaxTypicalRatio = 30;  // a cluster in the field raises its variance
  constexpr Index kMinBlocksPerAxis = 4;
  const double pixel_arcmin = shear.geometry.pixel_arcmin;
  const Index field_size = std::max(shear.sigma.height, shear.sigma.width);
  const double field_arcmin = static_cast<double>(field_size) * pixel_arcmin;
  const PowerSpectrum typical_spectrum(SpectrumModel(), pixel_arcmin);
  for (Index block_size = 2; block_size * kMinBlocksPerAxis <= field_size; block_size *= 2) {
    const double arcmin = static_cast<double>(block_size) * pixel_arcmin;
    const BlockVariance measured = measure_block_variance(shear, block_size);
    const double predicted = predict_block_variance(spectrum, arcmin, field_arcmin);
    const double typical = predict_block_variance(typical_spectrum, arcmin, field_arcmin);
    const bool is_low = kMaxRatio * predicted < typical;
    const bool is_too_small = (is_low || with_bounds) &&
                              measured.signal > kMinSignificance * measured.signal_error &&
                              measured.signal > (is_low ? kMaxRatio : kMaxTypicalRatio) * predicted;
    const bool is_too_large = predicted > kMaxRatio * std::max(typical, measured.total);
    require(
        !is_too_small && !is_too_large,
        "{}: contradicts {}: it predicts an rms shear of {:.2g} on the scale of {:.3g}', but the "
        "data have {:.2g}; check that it holds plain C_ell in steradians, or omit `spectrum` "
        "to fit one",
        spectrum_path, shear.source, std::sqrt(predicted), arcmin,
        std::sqrt(is_too_small ? measured.signal : measured.total));
  }
}

}  // namespace skytape
