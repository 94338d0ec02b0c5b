#pragma once

#include "mapmaking/templates/baselines.h"
#include "mapmaking/templates/noise_model.h"

namespace skytape {

// The inverse covariance of baselines, as a sum of penalties on their differences at lags of 1, 2,
// 4, and so on. It is Toeplitz away from the ends of a segment, positive semi-definite by
// construction, and leaves each segment's mean free. Copies are cheap.
class NoisePrior {
 public:
  // `weights` has each baseline's total weight, on the host.
  NoisePrior(const Scan& scan, const BaselineLayout& layout, const NoiseModel& noise,
             std::span<const float> weights);

  // As in SignalTemplate.
  void add_prior(const float* amplitudes, float* product) const;
  void apply_preconditioner(const float* residual, float* result) const;

 private:
  Context* context_;
  SharedSpan<BaselineBlock> blocks_;
  SharedSpan<DifferencePenalty> penalties_;
  SharedSpan<float> inverse_pivots_;
};

}  // namespace skytape
