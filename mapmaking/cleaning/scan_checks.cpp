#include "mapmaking/cleaning/scan_checks.h"

#include <cmath>

#include "mapmaking/cleaning/check_functors.h"
#include "mapmaking/templates/template_fit.h"

namespace skytape {
namespace {

// Variances over the pixels that two signals share: between the pixel means, and within pixels.
struct Comparison {
  double between_a, between_b, covariance, within_a, within_b;

  double get_correlation() const { return covariance / std::sqrt(between_a * between_b); }
};

// Compares the first detector with each detector or, if `signal` is set, all data with that signal.
// An element is std::nullopt if too few pixels are shared.
std::vector<std::optional<Comparison>> compare_pixels(const Scan& scan,
                                                      const LazySignal& signal = {}) {
  constexpr double kMinCommonPixels = 100;
  const Index group_count = signal ? 1 : scan.detector_count;
  const Index first_group = signal ? 0 : scan.rings.front().detector;
  const auto ring_detectors = signal ? SharedSpan<std::int32_t>() : scan.upload_ring_detectors();
  const auto compute_moments = [&](const PixelChunk& chunk, const float* values,
                                   const double* levels) {
    const auto moments =
        allocate_reusable<PixelMoments>(chunk.context, group_count * chunk.pixel_count());
    for_each_sample(
        chunk.context, chunk.pixel_count(),
        ComputePixelMoments{chunk.pixels, group_count, ring_detectors.data(), chunk.ring,
                            chunk.weight, values, levels, 1 / scan.signal_scale, moments.data()});
    return moments;
  };
  const auto accumulate = [&](const PixelChunk& chunk, double* sum) {
    const Index pixel_count = chunk.pixel_count();
    const auto data =
        compute_moments(chunk, chunk.difference, scan.mean.data() + chunk.first_pixel);
    const auto other = signal ? compute_moments(chunk, signal(chunk).data(), nullptr) : data;
    accumulate_rows(
        chunk.context, {group_count * kPairSumCount, pixel_count},
        PixelPairTerms{data.data() + first_group * pixel_count, other.data(), pixel_count}, sum);
  };
  const auto all_sums = scan.sum_to_host(group_count * kPairSumCount, accumulate);
  std::vector<std::optional<Comparison>> comparisons(group_count);
  for (Index group = 0; group < group_count; ++group) {
    const auto sums = all_sums.subspan(group * kPairSumCount);
    if (sums[kCommonPixelCount] < kMinCommonPixels) continue;
    const auto get_mean = [&](PairSum kind) { return sums[kind] / sums[kCommonPixelCount]; };
    comparisons[group] = Comparison{get_mean(kSquareA) - square(get_mean(kMeanA)),
                                    get_mean(kSquareB) - square(get_mean(kMeanB)),
                                    get_mean(kProductAB) - get_mean(kMeanA) * get_mean(kMeanB),
                                    get_mean(kWithinA), get_mean(kWithinB)};
  }
  return comparisons;
}

}  // namespace

void check_detector_consistency(const Scan& scan) {
  if (scan.detector_count == 1) return;
  const Index first = scan.rings.front().detector;
  const std::vector<std::optional<Comparison>> comparisons = compare_pixels(scan);
  for (Index detector = first + 1; detector < scan.detector_count; ++detector) {
    const std::optional<Comparison>& comparison = comparisons[detector];
    if (!comparison) continue;
    const auto [between_a, between_b, covariance, within_a, within_b] = *comparison;
    const auto require_agreement = [&](bool is_consistent, std::string_view quantity,
                                       double ratio) {
      require(is_consistent,
              "{}: the {} of detector {} is {:.3g} times that of detector {}; put their signals in "
              "one unit and sign",
              scan.source, quantity, detector + 1, ratio, first + 1);
    };
    // Noise biases each regression towards zero, so the two together bracket the gain.
    if (between_a > 2 * within_a && between_b > 2 * within_b &&
        std::abs(comparison->get_correlation()) > 0.5) {
      const double min_gain = covariance / between_a;
      require_agreement(covariance > 0 && min_gain < kMaxGain && between_b / covariance > kMinGain,
                        "sky", min_gain);
    }
    // If the sky is too faint, a different unit still scales both variances.
    constexpr double kMaxRmsRatio = 100;
    const double within_ratio = std::sqrt(within_b / within_a);
    const double between_ratio = std::sqrt(between_b / between_a);
    const bool is_larger = within_ratio > kMaxRmsRatio && between_ratio > kMaxRmsRatio;
    const bool is_smaller = within_ratio < 1 / kMaxRmsRatio && between_ratio < 1 / kMaxRmsRatio;
    require_agreement(!is_larger && !is_smaller, "rms", between_ratio);
  }
}

void check_template_excludes_sky(const Scan& scan, const SidelobeTemplate& lobes) {
  const TermBasis basis =
      SidelobeTerms(scan, lobes, false).make_basis(1, std::vector<double>(scan.detector_count));
  const LazySignal values = [&](const PixelChunk& chunk) { return basis.evaluate(chunk)[0]; };
  const std::optional<Comparison> comparison = compare_pixels(scan, values)[0];
  if (!comparison) return;
  // Side lobes differ between the rings that cross in a pixel. A sky does not.
  const double sky_fraction =
      comparison->between_b / (comparison->between_b + comparison->within_b);
  require(
      !(sky_fraction > 0.75 && std::abs(comparison->get_correlation()) > 0.8),
      "{}: the template holds the sky: {:.0f}% of its variance is the same for all rings in a "
      "pixel, and correlates at {:.2f} with the map of {}; give a ring file of side lobes alone",
      lobes.source(), 100 * sky_fraction, comparison->get_correlation(), scan.source);
}

}  // namespace skytape
