#pragma once

#include "massmap/linear/field_functors.h"
#include "massmap/linear/spectrum_functors.h"

namespace skytape {

// For ModePower::transform: 1 / (1 / P + w), where w is the survey's mean or local weight.
struct PosteriorVariance {
  const SurveyWeights* weights;
  Index survey_count;
  bool uses_local_weight;

  SKYTAPE_PORTABLE double operator()(Index item, float power, Frequency /*k*/) const {
    const SurveyWeights survey = weights[item % survey_count];
    return power / (1 + power * (uses_local_weight ? survey.local : survey.mean));
  }
};
SKYTAPE_KERNEL(ForEach<TransformModes<PosteriorVariance>>);

}  // namespace skytape
