#pragma once

// The GPU implementation of ops/reductions.h.

#include "ops/cuda/for_each.cuh"
#include "ops/cuda/sum_rows.cuh"
#include "ops/cuda/sum_segments.cuh"

namespace skytape {
namespace gpu {

template <class Functor>
__global__ void __launch_bounds__(kBlockThreads, 4)
    reduce_segments_kernel(GridReducer reducer, Index first, Functor functor) {
  reducer.sum([&](Index segment, Index i) { return functor(segment, i - first); },
              [&](Index segment, auto sum) { functor.finish(segment, sum); });
}

template <class Functor>
void run_segments(Context& context, const Segments& segments, const Functor& functor) {
  const GridReducer reducer(segments.offsets, segments.count, segments.sample_count);
  run_kernel(context, reduce_segments_kernel<Functor>, {reducer.get_block_count(context)}, reducer,
             segments.first, functor);
}

struct AddPartialSums {
  const double* partial_sums;
  Index partition_count;
  double* sums;

  __device__ void operator()(Index row) const {
    double sum = 0;
    for (Index partition = 0; partition < partition_count; ++partition)
      sum += partial_sums[row * partition_count + partition];
    sums[row] += sum;
  }
};

}  // namespace gpu

template <class Functor>
void ReduceSegments<Functor>::on_cuda(Context& context) const {
  gpu::run_segments(context, segments, functor);
}

template <class Functor>
void AccumulateRows<Functor>::on_cuda(Context& context) const {
  constexpr Index kColumnsPerPartition = 16 * gpu::kBlockThreads;
  const Index partition_count = std::clamp<Index>(ceil_div(extent.columns, kColumnsPerPartition), 1,
                                                  gpu::get_block_limit(context, 4));
  const Array<double> partial_sums(context, extent.rows * partition_count);
  gpu::sum_row_partitions(context, extent, partition_count, functor, 1, partial_sums.data());
  gpu::run_elements(context, extent.rows,
                    gpu::AddPartialSums{partial_sums.data(), partition_count, sums});
}

}  // namespace skytape
