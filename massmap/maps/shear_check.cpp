#include "massmap/maps/shear_check.h"

#include <cmath>

#include "base/error.h"
#include "massmap/maps/quantile.h"

namespace skytape {
namespace {

// The 5th percentile over the observed pixels, or over evenly spaced ones of a large map.
double estimate_low_noise(const Cube& sigma) {
  constexpr Index kMaxSampleSize = 1 << 14;
  const auto is_observed = [](float value) { return value > 0; };
  const Index step = 1 + std::ranges::count_if(sigma.values, is_observed) / kMaxSampleSize;
  return compute_quantile(sigma.values | std::views::filter(is_observed) | std::views::stride(step),
                          0.05);
}

// The upper quartile of get_value(index) over the other observed pixels of a 5 x 5 window.
template <class GetValue>
double compute_neighbour_quartile(const Cube& sigma, Index centre, const GetValue& get_value) {
  constexpr Index kRadius = 2;
  const Index row = centre / sigma.width;
  const Index column = centre % sigma.width;
  std::vector<Index> neighbours;
  for (Index y = std::max<Index>(0, row - kRadius); y <= std::min(sigma.height - 1, row + kRadius);
       ++y) {
    for (Index x = std::max<Index>(0, column - kRadius);
         x <= std::min(sigma.width - 1, column + kRadius); ++x) {
      const Index index = y * sigma.width + x;
      if (index != centre && sigma.values[index] > 0) neighbours.push_back(index);
    }
  }
  return compute_quantile(neighbours, 0.75, get_value);
}

// The ratio of a map's rms to SIGMA. A SIGMA that is too small everywhere makes no pixel
// an outlier; check_noise reports that error.
template <class GetModulus>
double estimate_noise_factor(const std::vector<float>& sigma, const GetModulus& get_modulus) {
  constexpr double kMedianModulus = 1.177;  // of unit Gaussian noise in both components
  const auto is_observed = [&](Index i) { return sigma[i] > 0; };
  const double median = compute_quantile(
      std::views::iota(Index{0}, std::ssize(sigma)) | std::views::filter(is_observed), 0.5,
      [&](Index i) { return get_modulus(i) / sigma[i]; });
  return std::max(1.0, median / kMedianModulus);
}

std::string format_pixel(const Cube& maps, Index index) {
  return fmt::format("pixel x = {}, y = {} (from 0)", index % maps.width, index / maps.width);
}

}  // namespace

Index mask_placeholder_noise(ShearMaps& shear) {
  constexpr double kMaxGalaxyNoise = 2;
  constexpr double kMaxContrast = 30;  // such a pixel has a thousandth of the weight of others
  if (std::ranges::max(shear.sigma.values) <= kMaxGalaxyNoise) return 0;
  const double limit = std::max(kMaxGalaxyNoise, kMaxContrast * estimate_low_noise(shear.sigma));
  Index masked_count = 0;
  for (float& value : shear.sigma.values) {
    if (value <= limit) continue;
    value = 0;
    ++masked_count;
  }
  return masked_count;
}

void check_noise_outliers(const ShearMaps& shear) {
  constexpr double kMaxContrast = 10;
  const std::vector<float>& sigma = shear.sigma.values;
  const double low_noise = estimate_low_noise(shear.sigma);
  for (Index i = 0; i < std::ssize(sigma); ++i) {
    if (sigma[i] == 0 || kMaxContrast * sigma[i] >= low_noise) continue;
    // Up to a contrast of kMaxContrast², a low SIGMA is accepted if its neighbours' is also low, or
    // if the pixel's shear is below their noise.
    const double neighbour_level =
        compute_neighbour_quartile(shear.sigma, i, [&](Index j) { return sigma[j]; });
    const bool is_below_noise =
        std::hypot(shear.g1.values[i], shear.g2.values[i]) < 0.75 * neighbour_level;
    require((is_below_noise || kMaxContrast * sigma[i] >= neighbour_level) &&
                square(kMaxContrast) * sigma[i] >= low_noise,
            "{}: SIGMA is {:.3g} at {}, but 95% of the pixels have at least {:.3g}; correct it, or "
            "mask the pixel with a SIGMA of 0",
            shear.source, sigma[i], format_pixel(shear.sigma, i), low_noise);
  }
}

// Shear is non-local: even a point mass shears the neighbouring pixels by a comparable amount.
void check_shear_outliers(const ShearMaps& shear) {
  constexpr float kNoiseLimit = 8;
  constexpr float kMinOutlier = 0.3F;
  constexpr double kMaxContrast = 4;
  constexpr double kMaxSignal = 3;
  const std::vector<float>& sigma = shear.sigma.values;
  for (Index map = 0; map < shear.g1.count; ++map) {
    const auto g1 = shear.g1.get_map(map);
    const auto g2 = shear.g2.get_map(map);
    const auto get_modulus = [&](Index i) { return std::hypot(g1[i], g2[i]); };
    std::optional<double> noise_factor;
    for (Index i = 0; i < std::ssize(sigma); ++i) {
      const float threshold = std::max(kMinOutlier, kNoiseLimit * sigma[i]);
      if (!(square(g1[i]) + square(g2[i]) > square(threshold)) || sigma[i] == 0) continue;
      if (!noise_factor) noise_factor = estimate_noise_factor(sigma, get_modulus);
      const double noise = *noise_factor * sigma[i];
      const double neighbour_level = compute_neighbour_quartile(shear.sigma, i, get_modulus);
      require(get_modulus(i) <=
                  kNoiseLimit * noise + std::min(kMaxSignal, kMaxContrast * neighbour_level),
              "{}: map {} has the shear ({:.3g}, {:.3g}) at {}, where the noise is {:.3g} and the "
              "neighbours reach {:.3g}; correct it, or mark it as unobserved with NaN",
              shear.source, map + 1, g1[i], g2[i], format_pixel(shear.sigma, i), sigma[i],
              neighbour_level);
    }
  }
}

}  // namespace skytape
