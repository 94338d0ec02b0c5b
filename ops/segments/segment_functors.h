#pragma once

// Functors for segments and crossing tables, which ops/cuda/segments.cu compiles for the GPU.

#include "ops/segments/segment_kernels.h"

namespace skytape {

// Sums the differences from a segment's first value, so equal values give exactly that value.
template <class T>
struct WeightedMean {
  Segments segments;
  const float* weights;
  const T* x;
  T* means;

  SKYTAPE_PORTABLE Sums<2> operator()(Index segment, Index i) const {
    const double weight = weights[i];
    return {{weight, weight * (static_cast<double>(x[i]) - x[segments.get_begin(segment)])}};
  }
  SKYTAPE_PORTABLE void finish(Index segment, Sums<2> sums) const {
    means[segment] =
        sums[0] > 0 ? static_cast<T>(x[segments.get_begin(segment)] + sums[1] / sums[0]) : 0;
  }
};
SKYTAPE_KERNEL(ReduceSegments<WeightedMean<float>>);
SKYTAPE_KERNEL(ReduceSegments<WeightedMean<double>>);

struct DivideBySegmentWeight {
  const float* weights;
  const float* x;
  float* y;

  SKYTAPE_PORTABLE double operator()(Index /*segment*/, Index i) const { return weights[i]; }
  SKYTAPE_PORTABLE void finish(Index segment, double total) const {
    y[segment] = total > 0 ? static_cast<float>(x[segment] / total) : 0;
  }
};
SKYTAPE_KERNEL(ReduceSegments<DivideBySegmentWeight>);

struct MultiplySamples {
  const float* factors;
  float* y;
  SKYTAPE_PORTABLE void operator()(Index i) const { y[i] *= factors[i]; }
};
SKYTAPE_KERNEL(ForEach<MultiplySamples>);

struct AddScaledSamples {
  float factor;
  const float* x;
  float* y;
  SKYTAPE_PORTABLE void operator()(Index i) const { y[i] += factor * x[i]; }
};
SKYTAPE_KERNEL(ForEach<AddScaledSamples>);

struct RepeatSamples {
  Index repeat_count;
  const float* x;
  float* y;
  SKYTAPE_PORTABLE void operator()(Index i) const { y[i] = x[i / repeat_count]; }
};
SKYTAPE_KERNEL(ForEach<RepeatSamples>);

struct GatherCells {
  const std::int32_t* indices;
  const float* cells;
  float* samples;
  SKYTAPE_PORTABLE void operator()(Index i) const { samples[i] = cells[indices[i]]; }
};
SKYTAPE_KERNEL(ForEach<GatherCells>);

struct InterpolateCells {
  InterpolationStencil stencil;
  const float* cells;
  float* samples;

  SKYTAPE_PORTABLE void operator()(Index i) const {
    float sum = 0;
    for (Index k = i * stencil.cells_per_sample; k < (i + 1) * stencil.cells_per_sample; ++k) {
      sum += stencil.weights[k] * cells[stencil.cells[k]];
    }
    samples[i] = sum;
  }
};
SKYTAPE_KERNEL(ForEach<InterpolateCells>);

struct ClearSums {
  double* sums;
  SKYTAPE_PORTABLE void operator()(Index i) const { sums[i] = 0; }
};
SKYTAPE_KERNEL(ForEach<ClearSums>);

struct RoundSums {
  const double* sums;
  float* y;
  SKYTAPE_PORTABLE void operator()(Index i) const { y[i] = static_cast<float>(sums[i]); }
};
SKYTAPE_KERNEL(ForEach<RoundSums>);

// The last pixel also clears the element after its count, so that an exclusive sum ends with the
// total.
struct CountCellRuns {
  Segments pixels;
  const std::int32_t* cell;
  Index* counts;

  SKYTAPE_PORTABLE int operator()(Index pixel, Index i) const {
    return i == pixels.get_begin(pixel) || cell[i] != cell[i - 1] ? 1 : 0;
  }
  SKYTAPE_PORTABLE void finish(Index pixel, int count) const {
    counts[pixel] = count;
    if (pixel + 1 == pixels.count) counts[pixel + 1] = 0;
  }
};
SKYTAPE_KERNEL(ReduceSegments<CountCellRuns>);

// A run gets the sum of its weights, and the weighted means of its Stokes weights.
struct MergeCellRuns {
  struct Columns {
    const Index* offsets;
    std::int32_t* cell;
    float* weight;
    float* q_weight;  // these two may be null
    float* u_weight;
  };
  Columns source, target;

  SKYTAPE_PORTABLE void operator()(Index pixel) const {
    const Index end = source.offsets[pixel + 1];
    for (Index i = source.offsets[pixel], run = target.offsets[pixel]; i < end; ++run) {
      const std::int32_t cell = source.cell[i];
      StokesVector<double> sums{};
      for (; i < end && source.cell[i] == cell; ++i) {
        const double weight = source.weight[i];
        sums.i += weight;
        if (source.q_weight == nullptr) continue;
        sums.q += weight * source.q_weight[i];
        sums.u += weight * source.u_weight[i];
      }
      target.cell[run] = cell;
      target.weight[run] = static_cast<float>(sums.i);
      if (source.q_weight == nullptr) continue;
      const double inverse = sums.i > 0 ? 1 / sums.i : 0;
      target.q_weight[run] = static_cast<float>(inverse * sums.q);
      target.u_weight[run] = static_cast<float>(inverse * sums.u);
    }
  }
};
SKYTAPE_KERNEL(ForEach<MergeCellRuns>);

// The factor of a pixel's row in a CrossingTable.
struct PixelRowFactor {
  const float* weights;
  const float* constraint_weights;  // or null
  float* factors;

  SKYTAPE_PORTABLE double operator()(Index /*pixel*/, Index i) const { return weights[i]; }
  SKYTAPE_PORTABLE void finish(Index pixel, double total) const {
    factors[pixel] =
        compute_factor(total, constraint_weights != nullptr ? constraint_weights[pixel] : 0);
  }
  SKYTAPE_PORTABLE static float compute_factor(double total_weight, float constraint_weight) {
    return total_weight > 0
               ? static_cast<float>((1 - constraint_weight / total_weight) / total_weight)
               : 0;
  }
};
SKYTAPE_KERNEL(ReduceSegments<PixelRowFactor>);

}  // namespace skytape
