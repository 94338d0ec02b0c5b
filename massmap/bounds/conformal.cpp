#include "massmap/bounds/conformal.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "autograd/functors.h"

namespace skytape {
namespace {

constexpr double kRankEpsilon = 1e-9;

// The largest x in [0, high] for which `predicate` holds, by bisection.
double bisect_interval(double high, const auto& predicate) {
  double low = 0;
  for (int i = 0; i < 40; ++i) {
    const double middle = (low + high) / 2;
    (predicate(middle) ? low : high) = middle;
  }
  return low;
}

// The p-value of a true miscoverage of α or more, after n draws with this mean (Bates et al. 2021).
double compute_hoeffding_bentkus(double mean, double alpha, double n) {
  const double divergence = (mean > 0 ? mean * std::log(mean / alpha) : 0) +
                            (1 - mean) * std::log((1 - mean) / (1 - alpha));
  double tail = 0;
  double log_term = n * std::log1p(-alpha);
  for (Index k = 0; k <= std::lround(std::ceil(n * mean)); ++k) {
    tail += std::exp(log_term);
    log_term +=
        std::log((n - static_cast<double>(k)) / static_cast<double>(k + 1) * alpha / (1 - alpha));
  }
  return std::min(std::exp(-n * divergence), std::numbers::e * tail);
}

// The largest mean miscoverage on the calibration maps that the rule accepts.
double compute_max_miscoverage(const CoverageOptions& guarantee, Index draw_count) {
  const auto n = static_cast<double>(draw_count);
  if (guarantee.rule == ConformalRule::kCrc) {
    return std::max(0.0, (guarantee.alpha * (n + 1) - 1) / n);
  }
  return bisect_interval(guarantee.alpha, [&](double mean) {
    return compute_hoeffding_bentkus(mean, guarantee.alpha, n) <= guarantee.delta;
  });
}

}  // namespace

void CoverageOptions::validate() const {
  require(alpha >= 1e-4 && alpha < 1, "`alpha` must be at least 0.0001 and below 1, not {}", alpha);
  require(delta > 0 && delta < 1, "`delta` must be between 0 and 1, not {}", delta);
}

Index CoverageOptions::get_min_map_count() const {
  const double minimum =
      rule == ConformalRule::kRcps ? std::log(delta) / std::log1p(-alpha) : 1 / alpha - 1;
  return std::max(1L, std::lround(std::ceil(minimum - kRankEpsilon)));
}

Index CoverageOptions::get_recommended_map_count() const {
  return std::max(std::lround(10 / alpha), 2 * get_min_map_count());
}

float compute_gaussian_quantile(double alpha) {
  const auto is_too_narrow = [&](double x) { return std::erfc(x / std::numbers::sqrt2) > alpha; };
  return static_cast<float>(bisect_interval(10, is_too_narrow));
}

Calibrator::Calibrator(const CoverageOptions& guarantee, Tensor mask, Index draw_count)
    : guarantee_(guarantee),
      mask_(std::move(mask)),
      draw_count_(draw_count),
      non_finite_count_(mask_.context(), std::vector<Index>{0}) {
  guarantee.validate();
  require(draw_count >= guarantee.get_min_map_count(),
          "{} calibration maps are too few: `rule` {} at `alpha` {} needs at least {}, and gives "
          "tight bounds from about {}",
          draw_count, kConformalRules.get_name(guarantee.rule), guarantee.alpha,
          guarantee.get_min_map_count(), guarantee.get_recommended_map_count());
  if (guarantee.rule == ConformalRule::kCqr) {
    // The ⌈(n + 1)(1 - α)⌉-th smallest of n is the ⌊(n + 1) α⌋-th largest.
    heap_size_ =
        static_cast<Index>(static_cast<double>(draw_count + 1) * guarantee.alpha + kRankEpsilon);
  }
}

bool Calibrator::start(bool is_resumed) {
  Context& context = mask_.context();
  const Index score_count = mask_.size() * heap_size_;
  const Index bin_count = heap_size_ > 0 ? 0 : ScoreHistogram::kBinCount;
  if (!is_resumed) {
    largest_ = {};
    histogram_ = {};
  } else if (std::ssize(largest_.host) != score_count || std::ssize(histogram_.host) != bin_count) {
    return false;
  }
  largest_.allocate(context, score_count);
  histogram_.allocate(context, bin_count);
  if (!is_resumed) {
    for_each(context, score_count, Fill{std::numeric_limits<float>::lowest(), largest_.data()});
  }
  return true;
}

void Calibrator::require_finite_scores() const {
  if (non_finite_count_.read()[0] > 0) {
    throw std::runtime_error("the reconstruction of a calibration map diverged");
  }
}

void Calibrator::download_state() {
  require_finite_scores();
  largest_.download();
  histogram_.download();
}

void Calibrator::add(const Prediction& prediction, const Tensor& truth) {
  Context& context = mask_.context();
  const Index map_count = truth.shape()[0];
  const ConformalScores scores{guarantee_.adjust, prediction.centre.data(),
                               prediction.half_width.data(), truth.data(),
                               non_finite_count_.data()};
  if (heap_size_ > 0) {
    for_each(context, mask_.size(),
             KeepLargestScores{scores, map_count, mask_.size(), heap_size_, largest_.data()});
  } else {
    for_each(context, {map_count, mask_.size()},
             CountScores{scores, mask_.data(), histogram_.data()});
  }
}

Cube Calibrator::compute_adjustment() {
  require_finite_scores();
  Context& context = mask_.context();
  const Tensor adjustments(context, {heap_size_ > 0 ? mask_.size() : 1});
  if (heap_size_ > 0) {
    for_each(context, {mask_.size(), 1},
             GatherStridedRows{largest_.data(), heap_size_, adjustments.data()});
  } else {
    const Array<double> chunk_counts(context, ScoreHistogram::kChunkCount);
    sum_rows(context, {ScoreHistogram::kChunkCount, ScoreHistogram::kChunkSize},
             LoadCount{histogram_.data()}, 1, chunk_counts.data());
    for_each(
        context, 1,
        FindScoreQuantile{histogram_.data(), chunk_counts.data(),
                          compute_max_miscoverage(guarantee_, draw_count_), adjustments.data()});
  }
  std::vector<float> values = adjustments.read();
  values.resize(mask_.size(), float{values[0]});
  return {1, mask_.shape()[1], mask_.shape()[2], std::move(values)};
}

}  // namespace skytape
