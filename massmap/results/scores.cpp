#include "massmap/results/scores.h"

#include <cmath>

#include "massmap/linear/shear_field.h"
#include "ops/elementwise.h"

namespace skytape {

Scores::Scores(Context& context, const Cube& mask)
    : mask_(upload_maps(context, mask)),
      observed_count_(std::ranges::count_if(mask.values, [](float value) { return value > 0; })) {}

// The order key of the value at which each map's densest twentieth starts.
Array<std::uint32_t> Scores::find_peak_keys(const Tensor& maps) const {
  Context& context = mask_.context();
  const Index map_count = maps.shape()[0];
  Array keys(context, std::vector<std::uint32_t>(map_count));
  const Array<double> counts(context, map_count);
  for (std::uint32_t bit = 1U << 31U; bit != 0; bit >>= 1U) {
    sum_rows(context, {map_count, mask_.size()},
             CountBelowKey{mask_.data(), maps.data(), keys.data(), bit}, 1, counts.data());
    for_each(context, map_count,
             AcceptKeyBit{counts.data(), 19 * observed_count_ / 20, bit, keys.data()});
  }
  return keys;
}

void Scores::add(const Tensor& truth, const Tensor& kappa, const Bounds& bounds) {
  Context& context = mask_.context();
  const Index map_count = kappa.shape()[0];
  using enum ScoreSum;
  std::vector terms{kEstimateSquared, kProduct, kTruthSquared};
  if (bounds.lower) {
    terms.append_range(std::array{kWidth, kMisses, kTruePeaks, kMissesAtTruePeaks, kMappedPeaks,
                                  kMissesAtMappedPeaks});
  }
  const auto truth_keys = bounds.lower ? find_peak_keys(truth) : Array<std::uint32_t>();
  const auto kappa_keys = bounds.lower ? find_peak_keys(kappa) : Array<std::uint32_t>();
  const Array<double> sums(context, std::ssize(terms) * map_count);
  for (Index k = 0; k < std::ssize(terms); ++k) {
    sum_rows(context, {map_count, mask_.size()},
             ScoreTerm{terms[k], mask_.data(), truth.data(), kappa.data(), bounds.lower.data(),
                       bounds.upper.data(), truth_keys.data(), kappa_keys.data()},
             1, sums.data() + k * map_count);
  }
  for (Index i = 0; const double sum : sums.read()) sums_[terms[i++ / map_count]] += sum;
  pixel_count_ += static_cast<double>(map_count * observed_count_);
}

Record Scores::get_accuracy() const {
  const double estimate = get_sum(ScoreSum::kEstimateSquared);
  const double product = get_sum(ScoreSum::kProduct);
  const double truth = get_sum(ScoreSum::kTruthSquared);
  return {{"rmse", std::sqrt(std::max(0.0, estimate - 2 * product + truth) / pixel_count_)},
          {"truth_rms", std::sqrt(truth / pixel_count_)},
          {"correlation", estimate * truth > 0 ? product / std::sqrt(estimate * truth) : 0}};
}

Record Scores::get_coverage() const {
  using enum ScoreSum;
  if (get_sum(kTruePeaks) == 0) return {};
  return {{"miscoverage", get_sum(kMisses) / pixel_count_},
          {"miscoverage_true_peaks", get_sum(kMissesAtTruePeaks) / get_sum(kTruePeaks)},
          {"miscoverage_mapped_peaks", get_sum(kMissesAtMappedPeaks) / get_sum(kMappedPeaks)},
          {"mean_width", get_sum(kWidth) / pixel_count_}};
}

void require_truth_shape(const KappaMaps& truth, const Cube& maps, const std::string& source) {
  const Cube& true_maps = truth.kappa;
  require(true_maps.height >= maps.height && true_maps.width >= maps.width &&
              (true_maps.count == 1 || true_maps.count == maps.count),
          "{}: its {} maps of {} x {} do not cover the {} of {} x {} in {}", truth.source,
          true_maps.count, true_maps.width, true_maps.height, maps.count, maps.width, maps.height,
          source);
}

Tensor extract_true_field(const Tensor& truth, const Tensor& mask) {
  return centre_on_observed(resize_about_centre(truth, mask.shape()[1], mask.shape()[2]), mask);
}

}  // namespace skytape
