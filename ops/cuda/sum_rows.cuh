#pragma once

// Float64 row sums in a fixed order: one block per partition of a row, then one block per row.

#include <cub/block/block_reduce.cuh>

#include "autograd/launch.h"
#include "ops/cuda/kernel.cuh"

namespace skytape {
namespace gpu {

using BlockSum = cub::BlockReduce<double, kBlockThreads>;

template <class Functor, class Sum>
__global__ void __launch_bounds__(kBlockThreads)
    sum_rows_kernel(Index column_count, int partition_count, Functor functor, double scale,
                    Sum* sums) {
  const Index row = block_index() / partition_count;
  double sum = 0;
#pragma unroll 4
  for (Index i = block_index() % partition_count * kBlockThreads + thread_index(); i < column_count;
       i += partition_count * kBlockThreads) {
    sum += functor(Element{row, i, row * column_count + i});
  }
  sum = BlockSum(*get_shared_memory<BlockSum::TempStorage>()).Sum(sum);
  if (thread_index() == 0) sums[block_index()] = static_cast<Sum>(scale * sum);
}

template <class Functor, class Sum>
void sum_row_partitions(Context& context, Extent extent, Index partition_count,
                        const Functor& functor, double scale, Sum* sums) {
  run_kernel(context, sum_rows_kernel<Functor, Sum>,
             {extent.rows * partition_count, sizeof(BlockSum::TempStorage)}, extent.columns,
             narrow(partition_count), functor, scale, sums);
}

struct LoadDouble {
  const double* x;
  __device__ double operator()(Index i) const { return x[i]; }
};

}  // namespace gpu

template <class Functor, class Sum>
void SumRows<Functor, Sum>::on_cuda(Context& context) const {
  constexpr Index kColumnsPerPartition = 16 * gpu::kBlockThreads;
  const Index partition_count =
      std::min(ceil_div(extent.columns, kColumnsPerPartition), gpu::get_block_limit(context, 8));
  if (partition_count <= 1) {
    gpu::sum_row_partitions(context, extent, 1, functor, scale, sums);
    return;
  }
  const Array<double> partial_sums(context, extent.rows * partition_count);
  gpu::sum_row_partitions(context, extent, partition_count, functor, 1, partial_sums.data());
  gpu::sum_row_partitions(context, {extent.rows, partition_count}, 1,
                          gpu::LoadDouble{partial_sums.data()}, scale, sums);
}

}  // namespace skytape
