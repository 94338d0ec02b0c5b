#pragma once

// Functors for glitch detection. An observation's score is |residual| · √weight.

#include "mapmaking/rings/phase.h"
#include "mapmaking/scan/local_sky.h"
#include "mapmaking/scan/pointing_functors.h"

namespace skytape {

// A pixel's only observation has no residual, and is not counted. Nor is one whose weight is
// negligible, as in a pixel that is excluded from the fits.
struct ComputeLogScores {
  const float* weight;
  const float* residual;
  float* log_scores;
  float* counts;

  SKYTAPE_PORTABLE void operator()(Index i) const {
    constexpr float kRoundingError = 1e-5F;  // of the scan's unit rms
    const float score = std::abs(residual[i]) * std::sqrt(weight[i]);
    counts[i] = ((score > 1e-12F) & (weight[i] > 1e-10F)) ? 1 : 0;
    log_scores[i] = counts[i] * std::log(score + kRoundingError);
  }
};
SKYTAPE_KERNEL(ForEach<ComputeLogScores>);

// A geometric mean is robust to outliers. For Gaussian noise it is 0.53 standard deviations.
struct ComputeScoreLimits {
  const double* log_sums;
  const double* counts;
  float* limits;

  SKYTAPE_PORTABLE void operator()(Index k) const {
    constexpr double kMaxStandardDeviations = 8;
    limits[k] =
        counts[k] > 0
            ? static_cast<float>(kMaxStandardDeviations / 0.53 * std::exp(log_sums[k] / counts[k]))
            : 0;
  }
};
SKYTAPE_KERNEL(ForEach<ComputeScoreLimits>);

// Where the sky dominates the residual, its tails are far from Gaussian. So each contrast bin's
// limit grows with its ratio to the minimum limit of the bins above `min_count`.
struct WidenContrastLimits {
  const float* limits;
  const double* counts;
  double min_count;
  float* widened;

  SKYTAPE_PORTABLE void operator()(Index bin) const {
    constexpr float kMaxRatio = 8;
    float min_limit = limits[bin];
    for (int k = 0; k < kContrastBinCount; ++k) {
      if (counts[k] > min_count && limits[k] < min_limit) min_limit = limits[k];
    }
    const float ratio = limits[bin] >= kMaxRatio * min_limit ? kMaxRatio : limits[bin] / min_limit;
    widened[bin] = limits[bin] * (2 * ratio - 1);
  }
};
SKYTAPE_KERNEL(ForEach<WidenContrastLimits>);

// A pixel's highest-scoring observation, if that is a glitch; otherwise the score is zero.
struct GlitchCandidate {
  float score;
  std::int32_t index;  // among the pixel's observations
};

struct FindGlitchCandidates {
  Segments pixels;
  const float* weight;
  StokesWeights pointing;
  const StokesSolver<float>* solvers;  // null in an unpolarised scan
  const float* residual;
  const float* sector_limits;  // for each observation
  const float* contrast_limits;
  const LocalSky* sky;
  GlitchCandidate* candidates;

  SKYTAPE_PORTABLE int operator()(Index p, Index i) const {
    const float limit = std::max(sector_limits[i], contrast_limits[sky[p].contrast_bin]);
    return weight[i] * square(residual[i]) > square(limit) ? 1 : 0;
  }

  SKYTAPE_PORTABLE void finish(Index p, int outlier_count) const {
    candidates[p] = outlier_count > 0 ? find_candidate(p) : GlitchCandidate{};
  }

  // The change of the fitted sky at observation j for a unit change of observation i.
  SKYTAPE_PORTABLE double compute_influence(Index p, Index i, Index j, double total_weight) const {
    if (solvers == nullptr) return weight[i] / total_weight;
    const StokesVector<double> row{1, pointing.q_weight[i], pointing.u_weight[i]};
    return weight[i] * solvers[p].solve(row).project(pointing.q_weight[j], pointing.u_weight[j]);
  }

  SKYTAPE_PORTABLE GlitchCandidate find_candidate(Index p) const {
    constexpr double kMinRmsRatio = 5;
    constexpr float kMinValidWeight = 1e-20F;
    const Index begin = pixels.get_begin(p);
    const Index end = pixels.get_end(p);
    double total_weight = 0;
    Index valid_count = 0;
    for (Index i = begin; i < end; ++i) {
      total_weight += weight[i];
      valid_count += weight[i] > kMinValidWeight ? 1 : 0;
    }
    // With one observation more than I, Q and U need, all scores tie.
    const Index stokes_count = solvers != nullptr ? 3 : 1;
    if (valid_count < (stokes_count == 3 ? 5 : 2)) return {};
    const double max_leverage = stokes_count == 3 ? 0.999 : 1;  // the solver is rounded to float32
    // Leave-one-out scores. Two observations tie, so the neighbouring pixels break the tie.
    Index max_index = -1;
    double max_score = 0;
    for (Index i = begin; i < end; ++i) {
      const double leverage = compute_influence(p, i, i, total_weight);
      if (leverage >= max_leverage ||
          (valid_count == 2 && (residual[i] > 0) != sky[p].is_above_neighbours)) {
        continue;
      }
      const double score = std::abs(residual[i]) * std::sqrt(weight[i] / (1 - leverage));
      if (score <= max_score) continue;
      max_index = i;
      max_score = score;
    }
    if (max_index < 0) return {};
    const float limit = std::max(sector_limits[max_index], contrast_limits[sky[p].contrast_bin]);
    // A compact source produces many outliers in its pixel, and a glitch only one.
    const double excess =
        residual[max_index] / (1 - compute_influence(p, max_index, max_index, total_weight));
    double deviation = 0;
    for (Index i = begin; i < end; ++i) {
      if (i == max_index) continue;
      const double shift = excess * compute_influence(p, max_index, i, total_weight);
      deviation += std::abs(residual[i] + shift) * std::sqrt(weight[i]);
    }
    const Index freedom_count = valid_count - 1 - stokes_count;
    const double others_rms =
        freedom_count > 0 ? 1.25 * deviation / static_cast<double>(freedom_count) : 0;
    if (max_score <= limit || max_score <= kMinRmsRatio * others_rms) return {};
    return {static_cast<float>(max_score / limit), static_cast<std::int32_t>(max_index - begin)};
  }
};
SKYTAPE_KERNEL(ReduceSegments<FindGlitchCandidates>);

struct GlitchLocation {
  Index pixel;         // an index into this rank's pixels
  std::int32_t index;  // among the pixel's observations
  std::int32_t ring;   // ring, phase and difference are outputs
  float phase, difference;
};

struct DropGlitches {
  const Index* offsets;
  const std::int32_t* ring;
  const float* phase;
  float* weight;
  float* difference;
  GlitchLocation* glitches;

  SKYTAPE_PORTABLE void operator()(Index k) const {
    GlitchLocation& glitch = glitches[k];
    const Index i = offsets[glitch.pixel] + glitch.index;
    glitch.ring = ring[i];
    glitch.phase = phase[i];
    glitch.difference = difference[i];
    weight[i] = kDroppedWeight;
    difference[i] = 0;
  }
};
SKYTAPE_KERNEL(ForEach<DropGlitches>);

}  // namespace skytape
