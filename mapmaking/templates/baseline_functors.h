#pragma once

// Functors that assign observations to baselines, and apply the baselines' noise prior.

#include <cstdint>

#include "ops/reductions.h"

namespace skytape {

// The baselines of one detector's contiguous observation. Samples are numbered through all
// detectors.
struct BaselineSegment {
  Index first_sample;
  std::int32_t first_baseline, samples_per_baseline, detector;
};

struct FindBaselines {
  static constexpr int kPageBits = 10;

  const BaselineSegment* segments;    // with a sentinel after the last
  const std::int32_t* page_segments;  // the segment of each page's first sample
  const Index* ring_first_samples;    // the first sample of each ring's detector
  const std::int32_t* ring;
  const std::int32_t* sample;
  std::int32_t* baselines;

  SKYTAPE_PORTABLE void operator()(Index i) const {
    const Index position = ring_first_samples[ring[i]] + sample[i];
    const BaselineSegment* segment = segments + page_segments[position >> kPageBits];
    while (segment[1].first_sample <= position) ++segment;
    baselines[i] =
        segment->first_baseline +
        static_cast<std::int32_t>(position - segment->first_sample) / segment->samples_per_baseline;
  }
};
SKYTAPE_KERNEL(ForEach<FindBaselines>);

// Like ForEach, for a few functor calls that each take long.
template <class Functor>
struct ForEachBlock : ForEach<Functor> {
  void on_cpu(Context& /*context*/) const {
#pragma omp parallel for schedule(static)
    for (Index k = 0; k < this->extent.columns; ++k) run_block(k);
  }
  SKYTAPE_WIDE_VECTORS void run_block(Index k) const { this->functor(k); }
};

// A penalty on the squared first or second difference between baselines `lag` apart.
struct DifferencePenalty {
  Index lag;
  int order;
  float strength;
};

// Consecutive baselines of one segment.
struct BaselineBlock {
  Index first, last;
  Index segment_first, segment_last;
  Index first_penalty, last_penalty;
  float weight;              // of one complete baseline, which multiplies the strengths
  float neighbour_strength;  // of the preconditioner's penalty, which has lag 1 and order 1
};

struct AddDifferencePenalties {
  const BaselineBlock* blocks;
  const DifferencePenalty* penalties;
  const float* amplitudes;
  float* product;

  SKYTAPE_PORTABLE void operator()(Index index) const {
    const BaselineBlock block = blocks[index];
    for (Index k = block.first_penalty; k < block.last_penalty; ++k) {
      const DifferencePenalty penalty = penalties[k];
      // Each difference contributes to the baselines at its `order + 1` taps.
      for (int tap = 0; tap <= penalty.order; ++tap) {
        const int coefficient = tap == 1 ? -penalty.order : 1;
        add_tap(block, penalty, tap * penalty.lag,
                static_cast<float>(coefficient) * block.weight * penalty.strength);
      }
    }
  }

  SKYTAPE_PORTABLE void add_tap(const BaselineBlock& block, const DifferencePenalty& penalty,
                                Index shift, float factor) const {
    const Index lag = penalty.lag;
    const Index first = std::max(block.first - shift, block.segment_first);
    const Index last = std::min(block.last - shift, block.segment_last - penalty.order * lag);
    const float* __restrict a = amplitudes;
    float* __restrict y = product;
    if (penalty.order == 1) {
      for (Index j = first; j < last; ++j) y[j + shift] += factor * (a[j] - a[j + lag]);
    } else {
      for (Index j = first; j < last; ++j) {
        y[j + shift] += factor * ((a[j] - a[j + lag]) - (a[j + lag] - a[j + 2 * lag]));
      }
    }
  }
};
SKYTAPE_KERNEL(ForEach<AddDifferencePenalties>);

// Solves each block's tridiagonal system, given the inverse pivots of its LDLᵀ factors.
struct SolveTridiagonalBlocks {
  const BaselineBlock* blocks;
  const float* inverse_pivots;
  const float* residual;
  float* result;

  SKYTAPE_PORTABLE void operator()(Index index) const {
    const BaselineBlock block = blocks[index];
    const float coupling = block.weight * block.neighbour_strength;
    float carry = 0;
    for (Index k = block.first; k < block.last; ++k) {
      result[k] = carry = inverse_pivots[k] * residual[k] + inverse_pivots[k] * coupling * carry;
    }
    carry = 0;
    for (Index k = block.last - 1; k >= block.first; --k) {
      result[k] = carry = result[k] + inverse_pivots[k] * coupling * carry;
    }
  }
};
SKYTAPE_KERNEL(ForEach<SolveTridiagonalBlocks>);

}  // namespace skytape
