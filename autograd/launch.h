#pragma once

// The boundary between ops and back ends. A kernel is a plain struct of sizes and pointers with two
// members, `on_cpu` and `on_cuda`, which ops/cpu and ops/cuda define.

#include <algorithm>
#include <array>
#include <numeric>

#include "autograd/context.h"
#include "base/interruption.h"
#include "base/portable.h"
#include "base/wide_vectors.h"

namespace skytape {

#ifdef SKYTAPE_WITH_CUDA
inline constexpr bool kBuiltWithCuda = true;
#else
inline constexpr bool kBuiltWithCuda = false;
#endif

template <class Kernel>
void launch(Context& context, const Kernel& kernel) {
  throw_if_cancelled();
  if constexpr (kBuiltWithCuda) {
    if (context.device().backend() == Backend::kCuda) {
      kernel.on_cuda(context);
      return;
    }
  }
  kernel.on_cpu(context);
}

// The range that an element-wise functor runs over.
struct Extent {
  Extent(Index size) : rows(1), columns(size) {}
  Extent(Index row_count, Index column_count) : rows(row_count), columns(column_count) {}

  // Below this size, waking other threads takes longer than the work.
  bool exceeds_parallel_threshold() const { return rows * columns >= 8192; }

  Index rows;
  Index columns;
};

// One element of an Extent. It converts to its flat index, which is all that most functors need.
struct Element {
  Index row;
  Index column;
  Index flat_index;

  SKYTAPE_PORTABLE operator Index() const { return flat_index; }
};

template <class Functor>
struct ForEach {
  Extent extent;
  Functor functor;

  void on_cuda(Context& context) const;
  void on_cpu(Context& /*context*/) const {
    constexpr Index kChunkSize = 2048;
    const Index columns = extent.columns;
#pragma omp parallel for collapse(2) schedule(static) if (extent.exceeds_parallel_threshold())
    for (Index row = 0; row < extent.rows; ++row) {
      for (Index first = 0; first < columns; first += kChunkSize) {
        run_chunk(row, first, std::min(first + kChunkSize, columns));
      }
    }
  }

  SKYTAPE_WIDE_VECTORS void run_chunk(Index row, Index first, Index last) const {
    const Functor functor_copy = functor;  // a private copy cannot alias the outputs
    const Index start = row * extent.columns;
#pragma omp simd
    for (Index i = first; i < last; ++i) functor_copy(Element{row, i, start + i});
  }
};

// sums[row] = scale · Σ functor(element), in float64 and in a fixed order.
template <class Functor, class Sum = float>
struct SumRows {
  Extent extent;
  Functor functor;
  float scale;
  Sum* sums;

  void on_cuda(Context& context) const;
  void on_cpu(Context& /*context*/) const {
    constexpr Index kPartitionCount = 64;
    const Index columns = extent.columns;
    if (!Extent(columns).exceeds_parallel_threshold()) {
#pragma omp parallel for schedule(static) if (extent.exceeds_parallel_threshold())
      for (Index row = 0; row < extent.rows; ++row) {
        sums[row] = static_cast<Sum>(scale * sum_range(row, 0, columns));
      }
      return;
    }
    for (Index row = 0; row < extent.rows; ++row) {
      std::array<double, kPartitionCount> partial_sums{};
#pragma omp parallel for schedule(static)
      for (Index partition = 0; partition < kPartitionCount; ++partition) {
        partial_sums[partition] = sum_range(row, columns * partition / kPartitionCount,
                                            columns * (partition + 1) / kPartitionCount);
      }
      sums[row] =
          static_cast<Sum>(scale * std::accumulate(partial_sums.begin(), partial_sums.end(), 0.0));
    }
  }

  SKYTAPE_WIDE_VECTORS double sum_range(Index row, Index first, Index last) const {
    const Index start = row * extent.columns;
    constexpr Index kLaneCount = 16;
    std::array<double, kLaneCount> sums_by_lane{};
    Index i = first;
    for (; i + kLaneCount <= last; i += kLaneCount) {
#pragma omp simd
      for (Index lane = 0; lane < kLaneCount; ++lane) {
        sums_by_lane[lane] += functor(Element{row, i + lane, start + i + lane});
      }
    }
    for (; i < last; ++i) sums_by_lane[0] += functor(Element{row, i, start + i});
    return std::accumulate(sums_by_lane.begin(), sums_by_lane.end(), 0.0);
  }
};

// SKYTAPE_KERNEL(ForEach<Functor>) after a functor instantiates its kernel in a functors.cu.
#ifdef SKYTAPE_COMPILING_KERNELS
#define SKYTAPE_KERNEL(...) template void __VA_ARGS__::on_cuda(Context&) const
#else
#define SKYTAPE_KERNEL(...) static_assert(sizeof(__VA_ARGS__) > 0)
#endif

template <class Functor>
void for_each(Context& context, Extent extent, const Functor& functor) {
  launch(context, ForEach<Functor>{extent, functor});
}

template <class Functor, class Sum>
void sum_rows(Context& context, Extent extent, const Functor& functor, float scale, Sum* sums) {
  launch(context, SumRows<Functor, Sum>{extent, functor, scale, sums});
}

}  // namespace skytape
