#pragma once

// Sums over segments of zero to thousands of terms. Each segment gets a group of lanes sized for
// the mean length. Much longer segments are deferred and then summed by the whole warp.

#include "ops/cuda/kernel.cuh"
#include "ops/reductions.h"

namespace skytape::gpu {

template <int kCount>
__device__ Sums<kCount> sum_lanes(Sums<kCount> sums, int lane_count) {
  for (double& value : sums.values) value = sum_lanes(value, lane_count);
  return sums;
}

// A power of two that gives each lane at most `terms_per_lane` terms of an average segment.
template <class Count>
SKYTAPE_PORTABLE int choose_lane_count(Count term_count, Count segment_count, int terms_per_lane) {
  int lane_count = 1;
  while (lane_count < kWarpSize && segment_count * lane_count * terms_per_lane < term_count)
    lane_count *= 2;
  return lane_count;
}

// Segment s has the terms [offsets[s], offsets[s + 1]).
template <class Count, class Offset>
struct SegmentReducer {
  const Offset* offsets;
  Count count;
  int lane_count;

  // Calls finish(s, Σ term(s, i)) for each segment s. The caller is warp `warp` of `warp_count`.
  template <class Term, class Finish>
  __device__ void sum(Count warp, Count warp_count, const Term& term, const Finish& finish) const {
    constexpr int kMaxTermsPerLane = 32;
    const int segments_per_warp = kWarpSize / lane_count;
    const auto sum_segment = [&](int group_size, Count segment, Count begin, Count end) {
      decltype(term(segment, begin)) total{};
#pragma unroll 4
      for (Count i = begin + (lane_index() & (group_size - 1)); i < end; i += group_size) {
        total = total + term(segment, i);
      }
      return sum_lanes(total, group_size);
    };
    for (Count first = warp * segments_per_warp; first < count;
         first += warp_count * segments_per_warp) {
      const Count segment = first + lane_index() / lane_count;
      const Count begin = segment < count ? offsets[segment] : 0;
      const Count end = segment < count ? offsets[segment + 1] : 0;
      const bool is_leader = segment < count && lane_index() % lane_count == 0;
      const bool is_deferred = end - begin > kMaxTermsPerLane * lane_count;
      const auto total = sum_segment(lane_count, segment, begin, is_deferred ? begin : end);
      if (is_leader && !is_deferred) finish(segment, total);
      for (unsigned pending = __ballot_sync(kAllLanes, is_leader && is_deferred); pending != 0;
           pending &= pending - 1) {
        const Count long_segment = first + (__ffs(static_cast<int>(pending)) - 1) / lane_count;
        const auto long_total =
            sum_segment(kWarpSize, long_segment, offsets[long_segment], offsets[long_segment + 1]);
        if (lane_index() == 0) finish(long_segment, long_total);
      }
    }
  }
};

inline constexpr int kWarpsPerBlock = kBlockThreads / kWarpSize;

// Segments in global memory, distributed over all warps of a grid.
struct GridReducer {
  GridReducer(const Index* offsets, Index count, Index term_count)
      : reducer{offsets, count, choose_lane_count(term_count, count, 4)} {}

  Index get_block_count(Context& context) const {
    return std::min(ceil_div(reducer.count * reducer.lane_count, kBlockThreads),
                    get_block_limit(context, 32));
  }

  template <class Term, class Finish>
  __device__ void sum(const Term& term, const Finish& finish) const {
    reducer.sum(block_index() * kWarpsPerBlock + warp_index(), block_count() * kWarpsPerBlock, term,
                finish);
  }

  SegmentReducer<Index, Index> reducer;
};

}  // namespace skytape::gpu
