#pragma once

// Element-wise functors for a batch of fields. Item i belongs to survey i % survey_count.

#include "autograd/launch.h"
#include "base/random.h"

namespace skytape {

// Means of the weight Σ⁻¹: over the grid, over the observed pixels, and over their neighbours,
// which is insensitive to large masked regions.
struct SurveyWeights {
  double mean, observed, local;
};

// Images whose positive values mark the observed pixels.
struct SurveyMasks {
  const float* values;
  Index survey_count, pixel_count;

  SKYTAPE_PORTABLE float get_value(Index item, Index pixel) const {
    return values[item % survey_count * pixel_count + pixel];
  }
};

// Rows are the planes of all items. A masked value may be NaN.
struct ClearMaskedShear {
  SurveyMasks masks;
  float* gamma;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    const float value = gamma[i];
    gamma[i] = masks.get_value(i.row / 2, i.column) > 0 ? value : 0;
  }
};
SKYTAPE_KERNEL(ForEach<ClearMaskedShear>);

// Rows are items.
struct LoadObserved {
  SurveyMasks masks;
  const float* x;

  SKYTAPE_PORTABLE double operator()(Element i) const {
    return (masks.get_value(i.row, i.column) > 0 ? 1.0F : 0.0F) * x[i];
  }
};
SKYTAPE_KERNEL(SumRows<LoadObserved, double>);

struct CountObserved {
  const float* masks;
  SKYTAPE_PORTABLE double operator()(Index i) const { return masks[i] > 0 ? 1 : 0; }
};
SKYTAPE_KERNEL(SumRows<CountObserved, double>);

// Rows are items.
struct SubtractObservedMean {
  Index survey_count;
  const double* sums;
  const double* observed_counts;
  const float* x;
  float* y;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    y[i] = x[i] - static_cast<float>(sums[i.row] / observed_counts[i.row % survey_count]);
  }
};
SKYTAPE_KERNEL(ForEach<SubtractObservedMean>);

// -iγ. Rows are the planes of all items.
struct RotateShear {
  Index pixel_count;
  const float* gamma;
  float* rotated;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    const float sign = i.row % 2 == 0 ? 1 : -1;
    rotated[i] = sign * gamma[(i.row ^ 1) * pixel_count + i.column];
  }
};
SKYTAPE_KERNEL(ForEach<RotateShear>);

// Rows are the planes of all items.
struct AddShapeNoise {
  SurveyMasks sigma;
  const Random* randoms;
  float* gamma;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    const float rms = sigma.get_value(i.row / 2, i.column);
    gamma[i] = rms > 0 ? gamma[i] + rms * randoms[i.row / 2].normal(2 * i.column + i.row % 2) : 0;
  }
};
SKYTAPE_KERNEL(ForEach<AddShapeNoise>);

}  // namespace skytape
