#pragma once

// The sums that compare two signals pixel by pixel.

#include <cstdint>

#include "ops/reductions.h"

namespace skytape {

// Weighted moments of one signal in one pixel.
struct PixelMoments {
  double weight, mean, variance;
};

// The moments of `values` plus the pixel's level, as [group, pixel]. A group is a detector, or the
// whole scan if `ring_detectors` is null.
struct ComputePixelMoments {
  Segments pixels;
  Index group_count;
  const std::int32_t* ring_detectors;
  const std::int32_t* ring;
  const float* weight;
  const float* values;
  const double* levels;  // or null
  double level_scale;
  PixelMoments* moments;

  SKYTAPE_PORTABLE void operator()(Index p) const {
    for (Index group = 0; group < group_count; ++group) moments[group * pixels.count + p] = {};
    for (Index i = pixels.get_begin(p); i < pixels.get_end(p); ++i) {
      const Index group = ring_detectors != nullptr ? ring_detectors[ring[i]] : 0;
      PixelMoments& sums = moments[group * pixels.count + p];
      const double w = weight[i];
      sums = {sums.weight + w, sums.mean + w * values[i],
              sums.variance + w * values[i] * values[i]};
    }
    for (Index group = 0; group < group_count; ++group) {
      PixelMoments& sums = moments[group * pixels.count + p];
      if (sums.weight == 0) continue;
      const double mean = sums.mean / sums.weight;
      sums = {sums.weight, mean + (levels != nullptr ? level_scale * levels[p] : 0),
              sums.variance / sums.weight - square(mean)};
    }
  }
};
SKYTAPE_KERNEL(ForEach<ComputePixelMoments>);

// Sums over the pixels observed in both signals. Each row of the extent is one of them,
// for one group of the second signal.
enum PairSum : std::uint8_t {
  kCommonPixelCount,
  kMeanA,
  kMeanB,
  kSquareA,
  kSquareB,
  kProductAB,
  kWithinA,
  kWithinB,
  kPairSumCount
};

struct PixelPairTerms {
  const PixelMoments* moments_a;
  const PixelMoments* moments_b;  // [group, pixel]
  Index pixel_count;

  SKYTAPE_PORTABLE double operator()(Element element) const {
    const PixelMoments a = moments_a[element.column];
    const PixelMoments b = moments_b[element.row / kPairSumCount * pixel_count + element.column];
    if (a.weight == 0 || b.weight == 0) return 0;
    switch (element.row % kPairSumCount) {
      case kCommonPixelCount:
        return 1;
      case kMeanA:
        return a.mean;
      case kMeanB:
        return b.mean;
      case kSquareA:
        return square(a.mean);
      case kSquareB:
        return square(b.mean);
      case kProductAB:
        return a.mean * b.mean;
      case kWithinA:
        return a.variance;
      default:
        return b.variance;
    }
  }
};
SKYTAPE_KERNEL(AccumulateRows<PixelPairTerms>);

}  // namespace skytape
