#pragma once

// Conformal scores and bounds, for a batch of maps under one mask.

#include <cmath>

#include "massmap/results/score_functors.h"

namespace skytape {

// How a half-width is adjusted: by a factor, or by a term.
enum class AdjustmentKind : std::uint8_t { kScale, kShift };

SKYTAPE_PORTABLE inline float clamp_half_width(float half_width) {
  return std::max(half_width, 1e-12F);  // so that a factor can widen any interval
}

// The minimum adjustment that covers a pixel's error. One that is not finite is counted, and is 0.
struct ConformalScores {
  AdjustmentKind kind;
  const float* centre;
  const float* half_width;
  const float* truth;
  Index* non_finite_count;

  SKYTAPE_PORTABLE float operator()(Index i) const {
    const float error = fabsf(truth[i] - centre[i]);
    const float score = kind == AdjustmentKind::kScale ? error / clamp_half_width(half_width[i])
                                                       : error - half_width[i];
    if (std::isfinite(score)) return score;
    add_atomically(*non_finite_count, 1);
    return 0;
  }
};

// The bins are the leading bits of the order key: 0.02% wide at any size.
struct ScoreHistogram {
  static constexpr unsigned kDroppedBits = 11;
  static constexpr Index kChunkCount = 2048, kChunkSize = 1024;
  static constexpr Index kBinCount = kChunkCount * kChunkSize;
  static_assert(kBinCount == Index{1} << (32 - kDroppedBits));
};

// Rows are maps.
struct CountScores {
  ConformalScores scores;
  const float* mask;
  Index* histogram;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    const std::uint32_t bin = get_order_key(scores(i)) >> ScoreHistogram::kDroppedBits;
    if (mask[i.column] > 0) add_atomically(histogram[bin], 1);
  }
};
SKYTAPE_KERNEL(ForEach<CountScores>);

struct LoadCount {
  const Index* counts;
  SKYTAPE_PORTABLE double operator()(Index i) const { return static_cast<double>(counts[i]); }
};
SKYTAPE_KERNEL(SumRows<LoadCount, double>);

// The top of the highest bin that must be covered for at most this fraction of scores to be missed.
struct FindScoreQuantile {
  const Index* histogram;
  const double* chunk_counts;
  double miscoverage;
  float* quantile;

  SKYTAPE_PORTABLE void operator()(Index /*i*/) const {
    double total = 0;
    for (Index chunk = 0; chunk < ScoreHistogram::kChunkCount; ++chunk) {
      total += chunk_counts[chunk];
    }
    auto allowed_misses = static_cast<Index>(total * miscoverage);
    Index chunk = ScoreHistogram::kChunkCount - 1;
    for (; chunk > 0 && static_cast<Index>(chunk_counts[chunk]) <= allowed_misses; --chunk) {
      allowed_misses -= static_cast<Index>(chunk_counts[chunk]);
    }
    Index bin = (chunk + 1) * ScoreHistogram::kChunkSize - 1;
    while (bin > 0 && (allowed_misses -= histogram[bin]) >= 0) --bin;
    *quantile =
        get_key_value(static_cast<std::uint32_t>(((bin + 1) << ScoreHistogram::kDroppedBits) - 1));
  }
};
SKYTAPE_KERNEL(ForEach<FindScoreQuantile>);

// Each pixel keeps its largest scores in a min-heap.
struct KeepLargestScores {
  ConformalScores scores;
  Index map_count, pixel_count, heap_size;
  float* heaps;

  SKYTAPE_PORTABLE void operator()(Index pixel) const {
    float* heap = heaps + pixel * heap_size;
    for (Index map = 0; map < map_count; ++map) {
      const float score = scores(map * pixel_count + pixel);
      if (score <= heap[0]) continue;
      Index parent = 0;
      for (Index child = 1; child < heap_size; parent = child, child = 2 * child + 1) {
        if (child + 1 < heap_size && heap[child + 1] < heap[child]) ++child;
        if (heap[child] >= score) break;
        heap[parent] = heap[child];
      }
      heap[parent] = score;
    }
  }
};
SKYTAPE_KERNEL(ForEach<KeepLargestScores>);

// y[i] = x[row · row_stride + column].
struct GatherStridedRows {
  const float* x;
  Index row_stride;
  float* y;

  SKYTAPE_PORTABLE void operator()(Element i) const { y[i] = x[i.row * row_stride + i.column]; }
};
SKYTAPE_KERNEL(ForEach<GatherStridedRows>);

// Rows are maps.
struct ApplyAdjustment {
  AdjustmentKind kind;
  const float* adjustment;
  const float* centre;
  const float* half_width;
  float* lower;
  float* upper;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    const float amount = adjustment[i.column];
    const float adjusted =
        std::max(0.0F, kind == AdjustmentKind::kScale ? amount * clamp_half_width(half_width[i])
                                                      : half_width[i] + amount);
    lower[i] = centre[i] - adjusted;
    upper[i] = centre[i] + adjusted;
  }
};
SKYTAPE_KERNEL(ForEach<ApplyAdjustment>);

}  // namespace skytape
