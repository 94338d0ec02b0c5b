#pragma once

#include "massmap/linear/wiener_functors.h"

namespace skytape {

// Each map's scales; see NetworkInputs. A fixed spectrum has one variance for all maps.
struct ComputeInputScales {
  const SurveyWeights* weights;
  const double* pixel_arcmin;
  Index survey_count, spectrum_count;
  const float* signal_variance;
  const float* error_variance;
  float* signal;
  float* error;
  float* features;

  SKYTAPE_PORTABLE void operator()(Index i) const {
    const double sqrt_weight = std::sqrt(weights[i % survey_count].local);
    signal[i] = sqrtf(signal_variance[i % spectrum_count]);
    error[i] = sqrtf(error_variance[i % spectrum_count]);
    const auto scale_log = [](double value) { return static_cast<float>(std::log(value) / 2); };
    features[4 * i] = scale_log(pixel_arcmin[i % survey_count]);
    features[4 * i + 1] = scale_log(signal[i] / 0.015);
    features[4 * i + 2] = scale_log(signal[i] * sqrt_weight);
    features[4 * i + 3] = scale_log(error[i] * sqrt_weight);
  }
};
SKYTAPE_KERNEL(ForEach<ComputeInputScales>);

// Rows are maps. It scales the gradient in place.
struct ComputeInputImages {
  const SurveyWeights* weights;
  SurveyMasks weight;
  const float* signal;
  const float* error;
  const float* kappa;
  float* estimate;
  float* gradient;
  float* depth;
  float* coupling;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    // Weights are clamped to the range that the networks were trained on.
    constexpr double kMaxRelativeWeight = 8;
    const SurveyWeights survey = weights[i.row % weight.survey_count];
    const auto sqrt_weight = static_cast<float>(std::sqrt(survey.local));
    const float clamped = std::min(weight.get_value(i.row, i.column),
                                   static_cast<float>(kMaxRelativeWeight * survey.observed));
    estimate[i] = kappa[i] * (1 / signal[i.row]);
    gradient[i] *= 1 / sqrt_weight;
    depth[i] = sqrtf(clamped) * (1 / sqrt_weight);
    coupling[i] = clamped * (error[i.row] / sqrt_weight);
  }
};
SKYTAPE_KERNEL(ForEach<ComputeInputImages>);

}  // namespace skytape
