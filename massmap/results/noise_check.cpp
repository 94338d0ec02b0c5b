#include "massmap/results/noise_check.h"

#include <cmath>
#include <utility>

#include "massmap/linear/kaiser_squires.h"
#include "ops/elementwise.h"

namespace skytape {
namespace {

// The ratio of the B-mode power to SIGMA's noise power. Lensing leaks into it only through a mask.
double compute_b_mode_excess(Context& context, const ShearMaps& shear) {
  ShearField field(context, shear);
  field.load(shear, 0);
  const Tensor noise = field.pad_to_grid(field.sigma());
  return mean_square(KaiserSquires(field, 0).compute_b_mode(field.gamma())).item() /
         mean_square(noise).item();
}

}  // namespace

std::optional<std::string> check_noise(Context& context, const ShearMaps& shear, bool with_bounds) {
  constexpr double kVarianceTolerance =
      1.5;                                 // of a variance, and below the 2 of a wrong convention
  constexpr double kMaxSignalRms = 0.015;  // the small-scale lensing rms of a component
  constexpr double kMaxPairRatio = 5;      // limits the effect of a cluster's core
  constexpr double kMaxPairCount = 1 << 18;
  const std::vector<float>& sigma = shear.sigma.values;
  double pair_count = 0;
  double ratio_sum = 0;
  double clamped_ratio_sum = 0;
  double variance = 0;
  for (Index i = 0, last = -1; i < std::ssize(sigma) && pair_count < kMaxPairCount; ++i) {
    if (sigma[i] == 0) continue;
    const Index previous = std::exchange(last, i);
    if (previous < 0 || previous / shear.sigma.width != i / shear.sigma.width) continue;
    const double measured = (square<double>(shear.g1.values[i] - shear.g1.values[previous]) +
                             square<double>(shear.g2.values[i] - shear.g2.values[previous])) /
                            4;
    const double expected = (square<double>(sigma[i]) + square<double>(sigma[previous])) / 2;
    pair_count += 1;
    variance += expected;
    ratio_sum += measured / expected;
    clamped_ratio_sum +=
        std::min(measured / (kVarianceTolerance * expected + square(kMaxSignalRms)), kMaxPairRatio);
  }
  if (pair_count == 0) return std::nullopt;
  const double margin = 1 + 5 / std::sqrt(pair_count);
  const bool is_too_small = clamped_ratio_sum > margin * pair_count &&
                            compute_b_mode_excess(context, shear) > kVarianceTolerance;
  if (!is_too_small && ratio_sum * kVarianceTolerance * margin > pair_count) return std::nullopt;
  const std::string message = fmt::format(
      "{}: the shear scatters {:.3g} times as much as SIGMA says; that must be the rms noise of "
      "one component, not a variance or a weight",
      shear.source, std::sqrt(ratio_sum / pair_count));
  const bool is_weight = !is_too_small && variance > square(9.0) * pair_count;
  require(!with_bounds || !(is_too_small || is_weight), "{}", message);
  return message;
}

}  // namespace skytape
