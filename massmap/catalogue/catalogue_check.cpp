#include "massmap/catalogue/catalogue_check.h"

#include <bit>
#include <tuple>

#include "base/error.h"
#include "base/range.h"
#include "io/angle_unit.h"
#include "massmap/maps/quantile.h"

namespace skytape {
namespace {

// In degrees, between percentiles so that outliers are ignored.
Range estimate_angle_range(const GalaxySample& sample, double SampledGalaxy::* angle) {
  const double low = compute_quantile(sample.get_galaxies(), 0.01, angle) / kRadiansPerDegree;
  const double high = compute_quantile(sample.get_galaxies(), 0.99, angle) / kRadiansPerDegree;
  return {low, high};
}

// Hours on both sides of RA 0 leave the middle of 0 to 24 empty.
bool wraps_at_24(const GalaxySample& sample, const Range& ra) {
  return ra.length() > 22 && std::ranges::none_of(sample.get_galaxies(), [](const auto& galaxy) {
           return std::abs(galaxy.ra / kRadiansPerDegree - 12) < 10;
         });
}

}  // namespace

// Radians read as degrees give a field near (0, 0) that is 3,283 times too dense, and arcminute
// offsets one that is 3,600 times too sparse. Hours give one below RA 24 that is 15 times too
// narrow.
void check_angle_units(const Catalogue& catalogue, const GalaxySample& sample, Index galaxy_count) {
  constexpr Index kMinGalaxyCount = 100;
  constexpr double kMaxDensity = 1000;
  constexpr double kMinDensity = 0.02;
  if (!catalogue.columns().units_are_assumed ||
      std::ssize(sample.get_galaxies()) < kMinGalaxyCount) {
    return;
  }
  const Range ra = estimate_angle_range(sample, &SampledGalaxy::ra);
  const Range dec = estimate_angle_range(sample, &SampledGalaxy::dec);
  const double width = 60 * ra.length() * std::cos(dec.midpoint() * kRadiansPerDegree);
  const double height = 60 * dec.length();
  const double density = static_cast<double>(galaxy_count) / (width * height);
  const auto reject_unit = [&](bool is_suspected, const char* unit) {
    require(!is_suspected,
            "{}: states no units, and in degrees it spans {:.3g}' x {:.3g}' with {:.3g} galaxies "
            "per square arcminute; pass `angle_units` {}, or deg if that is right",
            catalogue.path(), width, height, density, unit);
  };
  const bool is_in_radian_range = std::max(-ra.low, ra.high) <= 2 * std::numbers::pi &&
                                  std::max(-dec.low, dec.high) <= std::numbers::pi / 2;
  reject_unit(is_in_radian_range && density > kMaxDensity, "rad");
  // Above this aspect ratio, the field is closer to a square in hours than in degrees.
  const bool is_narrow = height > std::sqrt(15.0) * width;
  reject_unit(ra.low >= -12 && ra.high <= 24 && (is_narrow || wraps_at_24(sample, ra)),
              "hourangle");
  const bool contains_origin = ra.low < 0 && ra.high > 0 && dec.low < 0 && dec.high > 0;
  reject_unit(contains_origin && density < kMinDensity, "arcmin");
}

// The limit grows with the spread of the weights: log-normal ones reach it at 6.6 sigma or more.
void check_weights(Catalogue& catalogue, const GalaxySample& sample, double max_weight) {
  constexpr double kMinFactor = 30;
  if (sample.get_galaxies().empty()) return;
  const double median = compute_quantile(sample.get_galaxies(), 0.5, &SampledGalaxy::weight);
  const double upper_quantile =
      compute_quantile(sample.get_galaxies(), 0.95, &SampledGalaxy::weight);
  const double limit = upper_quantile * std::max(kMinFactor, std::pow(upper_quantile / median, 3));
  if (max_weight <= limit) return;
  catalogue.reject_first_match([&](const Galaxy& galaxy) -> std::optional<std::string> {
    if (galaxy.weight <= limit) return std::nullopt;
    return fmt::format(
        "has the weight {:g}, but 95% of the weights are at most {:.3g}; correct it, or give "
        "failed measurements NaN or zero weight",
        galaxy.weight, upper_quantile);
  });
}

void check_repeated_galaxies(const Catalogue& catalogue, const GalaxySample& sample,
                             double shape_noise, double density) {
  constexpr double kMaxRepeatedFraction = 0.005;
  constexpr double kCloseShear = 0.5;  // in shape_noise; 6% of independent pairs are this close
  constexpr double kMaxCloseProbability = 0.25;
  std::vector<SampledGalaxy> galaxies = sample.get_galaxies();
  // Within a cell, equal shears become adjacent and the others are shuffled.
  std::ranges::sort(galaxies, {}, [](const SampledGalaxy& galaxy) {
    return std::tuple(galaxy.cell,
                      std::bit_cast<std::uint64_t>(galaxy.shear.real()) * 0x9E3779B97F4A7C15U,
                      galaxy.shear.imag(), galaxy.ra, galaxy.dec);
  });
  double pair_count = 0;
  double close_count = 0;
  double equal_count = 0;
  const SampledGalaxy* example = nullptr;
  for (const auto& [a, b] : galaxies | std::views::pairwise) {
    if (a.cell != b.cell) continue;
    pair_count += 1;
    if (std::abs(a.shear - b.shear) > kCloseShear * shape_noise) continue;
    close_count += 1;
    const bool is_equal = a.shear == b.shear && a.ra == b.ra && a.dec == b.dec;
    equal_count += is_equal ? 1 : 0;
    if (is_equal || example == nullptr) example = &a;
  }
  if (example == nullptr) return;
  // Copies that were measured again, as in metacalibration, differ slightly. They must outnumber
  // both the independent galaxies on one grid point and the chance neighbours of a noiseless mock.
  const auto count = static_cast<double>(galaxies.size());
  const double chance_count = kMaxCloseProbability * pair_count + 3 * std::sqrt(pair_count) +
                              count * density * square(kSampleCellArcsec / 60);
  const bool has_close_copies = close_count - chance_count > kMaxRepeatedFraction * count;
  require(
      !has_close_copies && equal_count <= kMaxRepeatedFraction * count,
      "{}: about {:.2g}% of its rows repeat another galaxy, as at RA {:.6f}, Dec {:.6f}, so the "
      "noise would be underestimated; keep one row for each galaxy (of metadetect's five "
      "copies, the one with metaStep 'ns')",
      catalogue.path(),
      std::min(99.0, 100 * (has_close_copies ? close_count : equal_count) / count),
      example->ra / kRadiansPerDegree, example->dec / kRadiansPerDegree);
}

// For Gaussian noise the limit is 8.6 sigma. Noisy estimators legitimately reach 2.
OutlierLimit compute_outlier_limit(const GalaxySample& sample) {
  const std::vector<SampledGalaxy>& galaxies = sample.get_galaxies();
  if (galaxies.empty()) return {};
  const double upper_quantile = std::sqrt(
      compute_quantile(galaxies, 0.9, [](const auto& galaxy) { return std::norm(galaxy.shear); }));
  return {std::max(2.0, 4 * upper_quantile),
          compute_quantile(galaxies, 0.5, &SampledGalaxy::weight)};
}

}  // namespace skytape
