#pragma once

// Element-wise functors of the mass-mapping methods.

#include "massmap/linear/field_functors.h"
#include "massmap/linear/spectrum_functors.h"

namespace skytape {

// Formulas for ModePower::transform.

// The Wiener filter of white noise.
struct WhiteNoiseShrinkage {
  double noise_rms;

  SKYTAPE_PORTABLE double operator()(Index /*item*/, float power, Frequency /*k*/) const {
    return power / (power + square(noise_rms));
  }
};
SKYTAPE_KERNEL(ForEach<TransformModes<WhiteNoiseShrinkage>>);

// The rms of the noise that a step of reverse diffusion adds, if it keeps a fraction of x - D.
struct DiffusionNoise {
  WhiteNoiseShrinkage shrinkage;
  const float* retentions;

  SKYTAPE_PORTABLE double operator()(Index item, float power, Frequency k) const {
    const double retention = retentions[item];
    return shrinkage.noise_rms *
           std::sqrt((1 - retention) * (retention + (1 - retention) * shrinkage(item, power, k)));
  }
};
SKYTAPE_KERNEL(ForEach<TransformModes<DiffusionNoise>>);

// Rows are maps.
struct RmsFromLogVariance {
  const float* units;
  float* values;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    values[i] = units[i.row] * expf(values[i] / 2);
  }
};
SKYTAPE_KERNEL(ForEach<RmsFromLogVariance>);

struct MarkAboveThreshold {
  float threshold;
  float* values;

  SKYTAPE_PORTABLE void operator()(Index i) const { values[i] = values[i] > threshold ? 1 : 0; }
};
SKYTAPE_KERNEL(ForEach<MarkAboveThreshold>);

// Each pixel's weight in the training loss. Rows are maps.
struct ComputeImportance {
  SurveyMasks sigma;
  const float* mean_squared_errors;
  float* importance;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    constexpr float kMaskedImportance = 0.5F;
    // Where the fitted spectrum is far too low, the error must not dominate a batch.
    importance[i] = (sigma.get_value(i.row, i.column) > 0 ? 1 : kMaskedImportance) /
                    sqrtf(0.5F + 0.5F * mean_squared_errors[i.row]);
  }
};
SKYTAPE_KERNEL(ForEach<ComputeImportance>);

}  // namespace skytape
