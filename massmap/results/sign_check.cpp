#include "massmap/results/sign_check.h"

#include <cmath>

#include "base/range.h"
#include "massmap/linear/kaiser_squires.h"
#include "ops/elementwise.h"

namespace skytape {
namespace {

struct Moments {
  double pixel_count = 0, e2 = 0, e3 = 0, b2 = 0;
  Range e_snr;
  double b_snr_squared = 0;

  void add(const ShearField& field, const KaiserSquires& inversion, const Tensor& gamma,
           const std::vector<float>& inverse_noise) {
    const std::vector<float> e = field.extract_field(inversion.compute_e_mode(gamma)).read();
    const std::vector<float> b = field.extract_field(inversion.compute_b_mode(gamma)).read();
    for (std::size_t i = 0; i < e.size(); ++i) {
      if (field.survey().sigma.values[i] == 0) continue;
      pixel_count += 1;
      e2 += square<double>(e[i]);
      e3 += square<double>(e[i]) * e[i];
      b2 += square<double>(b[i]);
      e_snr.add(e[i] * inverse_noise[i]);
      b_snr_squared += square<double>(b[i] * inverse_noise[i]);
    }
  }

  // In units of the noise, which the B mode gives if SIGMA is too small.
  double compute_extreme_snr(double sign) const {
    return (sign > 0 ? e_snr.high : -e_snr.low) /
           std::max(1.0, std::sqrt(b_snr_squared / pixel_count));
  }

  // Whether one peak (sign 1) or trough (-1) significantly exceeds the noise and the opposite
  // extreme, as a cluster does in a field too small for its moments to be significant.
  bool has_dominant_extreme(double sign) const {
    const double extreme = compute_extreme_snr(sign);
    const double opposite = compute_extreme_snr(-sign);
    const double min_ratio = sign * get_skewness() > 0.8 ? 1.2 : 1.5;
    return sign * get_skewness() > 0 &&
           extreme > std::max({4.5, opposite + 1.5, min_ratio * opposite});
  }

  double get_ratio() const { return e2 * b2 > 0 ? e2 / b2 : 1; }
  double get_skewness() const { return e2 > 0 ? e3 / e2 / std::sqrt(e2 / pixel_count) : 0; }
};

// The weighted means of blocks of pixels, in the first few maps.
ShearMaps downsample_shear(const ShearMaps& fine, Index block_size) {
  const Index height = ceil_div(fine.sigma.height, block_size);
  const Index width = ceil_div(fine.sigma.width, block_size);
  const Cube zeros = Cube::zeros(std::min<Index>(fine.g1.count, 4), height, width);
  ShearMaps coarse{fine.source,
                   zeros,
                   zeros,
                   Cube::zeros(1, height, width),
                   {static_cast<double>(block_size) * fine.geometry.pixel_arcmin}};
  std::vector<float>& weight = coarse.sigma.values;
  for (Index y = 0; y < fine.sigma.height; ++y) {
    for (Index x = 0, i = y * fine.sigma.width; x < fine.sigma.width; ++x, ++i) {
      if (fine.sigma.values[i] == 0) continue;
      const float w = 1 / square(fine.sigma.values[i]);
      const Index index = y / block_size * width + x / block_size;
      weight[index] += w;
      for (Index map = 0; map < zeros.count; ++map) {
        coarse.g1.get_map(map)[index] +=
            w / weight[index] * (fine.g1.get_map(map)[i] - coarse.g1.get_map(map)[index]);
        coarse.g2.get_map(map)[index] +=
            w / weight[index] * (fine.g2.get_map(map)[i] - coarse.g2.get_map(map)[index]);
      }
    }
  }
  for (float& value : weight) value = value > 0 ? 1 / std::sqrt(value) : 0;
  return coarse;
}

}  // namespace

SignCheck check_signs(const ShearMaps& maps) {
  Context context;  // for such small maps, GPU planning and synchronisation would dominate
  constexpr double kSmoothingArcmin = 1.5;
  constexpr Index kMaxSize = 256;
  const ShearMaps shear = downsample_shear(
      maps, std::max(static_cast<Index>(1 / maps.geometry.pixel_arcmin),
                     ceil_div(std::max(maps.sigma.height, maps.sigma.width), kMaxSize)));
  ShearField field(context, shear);
  const double rms_pixels = std::max(1.0, kSmoothingArcmin / field.pixel_arcmin());
  const KaiserSquires inversion(field, rms_pixels * field.pixel_arcmin() * kFwhmPerRms);
  const Tensor flip_e2(field.context(), {2}, {1, -1});

  const std::vector<float> inverse_noise = inversion.compute_inverse_noise();
  Moments original;
  Moments flipped;
  for (Index map = 0; map < shear.g1.count; ++map) {
    field.load(shear, map);
    const Tensor& gamma = field.gamma();
    original.add(field, inversion, gamma, inverse_noise);
    flipped.add(field, inversion,
                scale_items(flip_e2, gamma.reshape({2, gamma.size() / 2})).reshape(gamma.shape()),
                inverse_noise);
  }

  // The standard error of a log variance ratio, and of a skewness.
  const double area = static_cast<double>(shear.g1.count * field.weight().size()) *
                      field.mean_weights().mean / field.mean_weights().local;
  const double standard_error = rms_pixels * std::sqrt(8 * std::numbers::pi / area);
  const auto make_result = [&](std::string diagnosis, bool is_suspect,
                               std::array<bool, 2> flips = {}) {
    return SignCheck{original.get_ratio(), original.get_skewness(), std::move(diagnosis),
                     is_suspect, flips};
  };
  const double flipped_sign = flipped.get_skewness() > 0 ? 1 : -1;
  const bool has_flipped_cluster =
      flipped.has_dominant_extreme(flipped_sign) && flipped.get_ratio() > original.get_ratio() &&
      flipped.compute_extreme_snr(flipped_sign) >
          2 + std::max(original.compute_extreme_snr(1), original.compute_extreme_snr(-1));
  if (has_flipped_cluster ||
      (std::log(flipped.get_ratio()) > 3 * standard_error &&
       std::log(flipped.get_ratio() / original.get_ratio()) > 2 * standard_error)) {
    const bool is_e2_wrong = flipped_sign > 0;
    return make_result(
        fmt::format("one looks wrong: e_over_b would be {:.3g}", flipped.get_ratio()), true,
        {!is_e2_wrong, is_e2_wrong});
  }
  const bool has_e_mode = std::log(original.get_ratio()) >= 3 * standard_error;
  if ((has_e_mode && original.get_skewness() < -3 * standard_error) ||
      original.has_dominant_extreme(-1)) {
    return make_result("both look wrong: the peaks would be positive", true, {true, true});
  }
  if (original.has_dominant_extreme(1) && original.get_ratio() > flipped.get_ratio()) {
    return make_result("plausible", false);
  }
  if (!has_e_mode) return make_result("too little signal to tell", false);
  if (original.get_skewness() <= 0 || original.e_snr.high <= -original.e_snr.low) {
    return make_result("they agree, but no positive peak shows that both are right", false);
  }
  return make_result("plausible", false);
}

}  // namespace skytape
