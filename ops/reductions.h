#pragma once

// Kernels that run a functor over samples, with a fixed summation order. On the CPU, small ranges
// bypass OpenMP, because callers already run one chunk per thread.

#include "autograd/launch.h"

namespace skytape {

template <class Functor>
struct ForEachSample : ForEach<Functor> {
  void on_cpu(Context& context) const {
    if (this->extent.exceeds_parallel_threshold()) return ForEach<Functor>::on_cpu(context);
    this->run_chunk(0, 0, this->extent.columns);
  }
};

// Like for_each, and declared with SKYTAPE_KERNEL(ForEach<Functor>) too.
template <class Functor>
void for_each_sample(Context& context, Index count, const Functor& functor) {
  launch(context, ForEachSample<Functor>{{count, functor}});
}

// sums[row] += Σ functor(element), in float64.
template <class Functor>
struct AccumulateRows {
  Extent extent;
  Functor functor;
  double* sums;

  void on_cuda(Context& context) const;
  void on_cpu(Context& /*context*/) const {
    const SumRows<Functor> reduction{extent, functor};
    for (Index row = 0; row < extent.rows; ++row) {
      sums[row] += reduction.sum_range(row, 0, extent.columns);
    }
  }
};

template <class Functor>
void accumulate_rows(Context& context, Extent extent, const Functor& functor, double* sums) {
  launch(context, AccumulateRows<Functor>{extent, functor, sums});
}

// Segment s is the sample range [offsets[s] - first, offsets[s + 1] - first).
struct Segments {
  const Index* offsets;
  Index count;
  Index first;  // equals offsets[0]
  Index sample_count;

  SKYTAPE_PORTABLE Index get_begin(Index segment) const { return offsets[segment] - first; }
  SKYTAPE_PORTABLE Index get_end(Index segment) const { return offsets[segment + 1] - first; }
};

// Several float64 sums accumulated in one pass.
template <int kCount>
struct Sums {
  double values[kCount];

  SKYTAPE_PORTABLE double operator[](int k) const { return values[k]; }
  SKYTAPE_PORTABLE Sums operator+(Sums other) const {
    for (int k = 0; k < kCount; ++k) other.values[k] += values[k];
    return other;
  }
};

// Calls functor.finish(s, Σ functor(s, i)) for each segment s, summed over its samples i.
template <class Functor>
struct ReduceSegments {
  Segments segments;
  Functor functor;

  void on_cuda(Context& context) const;
  void on_cpu(Context& /*context*/) const {
    constexpr Index kSegmentsPerTask = 8192;
    if (segments.count <= kSegmentsPerTask) return reduce_range(0, segments.count);
#pragma omp parallel for schedule(static, 1)
    for (Index first = 0; first < segments.count; first += kSegmentsPerTask) {
      reduce_range(first, std::min(first + kSegmentsPerTask, segments.count));
    }
  }

  void reduce_range(Index first, Index last) const {
    const ReduceSegments local = *this;  // a private copy cannot alias the outputs
    for (Index segment = first; segment < last; ++segment) {
      decltype(functor(0, 0)) sum{};
      const Index end = local.segments.get_end(segment);
      for (Index i = local.segments.get_begin(segment); i < end; ++i) {
        sum = sum + local.functor(segment, i);
      }
      local.functor.finish(segment, sum);
    }
  }
};

template <class Functor>
void reduce_segments(Context& context, const Segments& segments, const Functor& functor) {
  launch(context, ReduceSegments<Functor>{segments, functor});
}

// An in-place exclusive prefix sum.
struct ExclusiveSum {
  Index size;
  Index* values;

  void on_cuda(Context& context) const;
  void on_cpu(Context& /*context*/) const {
    std::exclusive_scan(values, values + size, values, Index{0});
  }
};

// The first index below `end` at which is_before(index) is false, or `end`.
template <class Predicate>
SKYTAPE_PORTABLE Index find_partition_point(Index begin, Index end, const Predicate& is_before) {
  while (begin < end) {
    const Index middle = begin + (end - begin) / 2;
    if (is_before(middle)) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

// The segment s, of `count`, with offsets[s] <= sample < offsets[s + 1].
SKYTAPE_PORTABLE inline Index find_segment(const Index* offsets, Index count, Index sample) {
  return find_partition_point(0, count, [=](Index s) { return offsets[s + 1] <= sample; });
}

}  // namespace skytape
