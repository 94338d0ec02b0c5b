#include "mapmaking/templates/noise_prior.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <ranges>

#include "base/parallel.h"
#include "base/range.h"

namespace skytape {
namespace {

// The baselines' inverse spectrum at one angular frequency, in units of a baseline's weight.
struct PrecisionPoint {
  double angle, precision;
};

// A baseline is a mean over its duration, so higher frequencies alias into its spectrum.
std::vector<PrecisionPoint> tabulate_precision(const NoiseRatio& noise, double seconds,
                                               Index baseline_count) {
  constexpr int kPointCount = 160;
  constexpr int kAliasCount = 3;
  constexpr double kMinRatio = 1e-4;  // bounds the condition number
  std::vector<PrecisionPoint> points;
  for (int k = 0; k < kPointCount; ++k) {
    const double cycles =
        0.5 * std::pow(static_cast<double>(baseline_count), -k / (kPointCount - 1.0));
    double ratio = 0;
    for (int alias = -kAliasCount; alias <= kAliasCount; ++alias) {
      const double aliased = std::abs(cycles + alias);
      ratio += noise(aliased / seconds) *
               square(std::sin(std::numbers::pi * aliased) / (std::numbers::pi * aliased));
    }
    points.push_back({kTurn * cycles, 1 / std::max(ratio, kMinRatio)});
  }
  return points;
}

double compute_response(const DifferencePenalty& penalty, double angle) {
  return std::pow(2 * std::sin(angle * static_cast<double>(penalty.lag) / 2), 2 * penalty.order);
}

// Non-negative least squares in the relative error, by coordinate descent.
std::vector<DifferencePenalty> fit_penalties(const std::vector<PrecisionPoint>& points,
                                             Index baseline_count) {
  constexpr int kSweepCount = 100;
  constexpr double kMinContribution = 0.02;  // to the precision, at any frequency
  std::vector<DifferencePenalty> penalties;
  std::vector<std::vector<double>> columns;
  for (const int order : {1, 2}) {
    for (Index lag = 1; lag == 1 || 2 * lag * order <= baseline_count; lag *= 2) {
      const DifferencePenalty& penalty = penalties.emplace_back(lag, order, 0.0F);
      std::vector<double>& column = columns.emplace_back();
      for (const auto [angle, precision] : points) {
        column.push_back(compute_response(penalty, angle) / precision);
      }
    }
  }
  std::vector<double> strengths(penalties.size());
  std::vector<double> residual(points.size(), 1);
  for (int sweep = 0; sweep < kSweepCount; ++sweep) {
    for (auto&& [column, strength] : std::views::zip(columns, strengths)) {
      const double norm = std::inner_product(column.begin(), column.end(), column.begin(), 0.0);
      const double slope = std::inner_product(column.begin(), column.end(), residual.begin(), 0.0);
      const double step = std::max(-strength, slope / norm);
      strength += step;
      for (std::size_t k = 0; k < residual.size(); ++k) residual[k] -= step * column[k];
    }
  }
  std::vector<DifferencePenalty> significant;
  for (std::size_t k = 0; k < penalties.size(); ++k) {
    if (strengths[k] * std::ranges::max(columns[k]) < kMinContribution) continue;
    significant.push_back({penalties[k].lag, penalties[k].order, static_cast<float>(strengths[k])});
  }
  return significant;
}

// The penalty between neighbours that best preconditions the weights plus the prior.
float fit_neighbour_strength(const std::vector<PrecisionPoint>& points) {
  double best = 0;
  double min_condition = std::numeric_limits<double>::infinity();
  for (int exponent = -20; exponent <= 40; ++exponent) {
    const double strength = std::exp2(exponent / 2.0);
    Range log_ratios;
    for (const auto [angle, precision] : points) {
      log_ratios.add(std::log((1 + precision) / (1 + strength * compute_response({1, 1}, angle))));
    }
    if (log_ratios.length() >= min_condition) continue;
    min_condition = log_ratios.length();
    best = strength;
  }
  return static_cast<float>(best);
}

void factorise_block(const BaselineBlock& block, std::span<const float> weights,
                     std::span<float> inverse_pivots) {
  const double coupling = static_cast<double>(block.weight) * block.neighbour_strength;
  double inverse = 0;
  for (Index k = block.first; k < block.last; ++k) {
    const int neighbour_count =
        (k > block.segment_first ? 1 : 0) + (k + 1 < block.segment_last ? 1 : 0);
    const double pivot = weights[k] + coupling * (neighbour_count - coupling * inverse);
    inverse = pivot > 0 ? 1 / pivot : 0;
    inverse_pivots[k] = static_cast<float>(inverse);
  }
}

}  // namespace

NoisePrior::NoisePrior(const Scan& scan, const BaselineLayout& layout, const NoiseModel& noise,
                       std::span<const float> weights)
    : context_(scan.context) {
  constexpr Index kBlockSize = 1024;
  struct DetectorPrior {
    Index max_baseline_count = 2;
    double seconds = 1;
    std::vector<DifferencePenalty> penalties;
    float neighbour_strength = 0;
    Index first_penalty = 0;
  };
  std::vector<DetectorPrior> priors(scan.detector_count);
  for (const auto [segment, next] : std::views::pairwise(layout.segments())) {
    DetectorPrior& prior = priors[segment.detector];
    prior.max_baseline_count =
        std::max<Index>(prior.max_baseline_count, next.first_baseline - segment.first_baseline);
    prior.seconds = segment.samples_per_baseline / scan.streams[segment.detector].sample_rate;
  }
  parallel_for(scan.detector_count, [&](Index d) {
    DetectorPrior& prior = priors[d];
    const auto points =
        tabulate_precision(noise.ratios[d], prior.seconds, prior.max_baseline_count);
    prior.penalties = fit_penalties(points, prior.max_baseline_count);
    prior.neighbour_strength = fit_neighbour_strength(points);
  });
  std::vector<DifferencePenalty> penalties;
  for (DetectorPrior& prior : priors) {
    prior.first_penalty = std::ssize(penalties);
    penalties.append_range(prior.penalties);
  }

  std::vector<BaselineBlock> blocks;
  for (const auto [segment, next] : std::views::pairwise(layout.segments())) {
    const DetectorPrior& prior = priors[segment.detector];
    const Index begin = segment.first_baseline;
    const Index end = next.first_baseline;
    // Flags and masks only lower a baseline's weight, so the maximum is that of a complete one.
    const float weight = std::ranges::max(weights.subspan(begin, end - begin));
    for (Index first = begin; first < end; first += kBlockSize) {
      blocks.push_back({first, std::min(first + kBlockSize, end), begin, end, prior.first_penalty,
                        prior.first_penalty + std::ssize(prior.penalties), weight,
                        prior.neighbour_strength});
    }
  }
  UninitialisedVector<float> inverse_pivots(weights.size());
  parallel_for(std::ssize(blocks),
               [&](Index k) { factorise_block(blocks[k], weights, inverse_pivots); });
  blocks_ = upload(*context_, std::move(blocks));
  penalties_ = upload(*context_, std::move(penalties));
  inverse_pivots_ = upload(*context_, std::move(inverse_pivots));
}

void NoisePrior::add_prior(const float* amplitudes, float* product) const {
  launch(*context_,
         ForEachBlock<AddDifferencePenalties>{
             {std::ssize(blocks_), {blocks_.data(), penalties_.data(), amplitudes, product}}});
}

void NoisePrior::apply_preconditioner(const float* residual, float* result) const {
  launch(*context_,
         ForEachBlock<SolveTridiagonalBlocks>{
             {std::ssize(blocks_), {blocks_.data(), inverse_pivots_.data(), residual, result}}});
}

}  // namespace skytape
