#pragma once

// Float32 column sums in a fixed order. Kernels that split a sum between blocks finish with one of
// these instead of using atomics.

#include <bit>

#include "ops/cuda/kernel.cuh"
#include "ops/kernels.h"

namespace skytape::gpu {

struct LoadMatrix {
  const float* values;
  Index column_count;
  __device__ float operator()(Index row, Index column) const {
    return values[row * column_count + column];
  }
};

struct StoreArray {
  float* values;
  __device__ void operator()(Index i, float value) const { values[i] = value; }
};

// Indices cover the weight's gradient, then the bias's.
struct StoreLayerGradient {
  LayerGradient gradient;
  Index weight_count;
  __device__ void operator()(Index i, float value) const {
    *(i < weight_count ? gradient.weight + i : gradient.bias + (i - weight_count)) = value;
  }
};

// A block covers `width` columns with kBlockThreads / width rows at a time.
template <class Term, class Store>
__global__ void __launch_bounds__(kBlockThreads)
    sum_columns_kernel(Extent extent, int width, int partition_count, Term term, Store store) {
  const int slice_count = kBlockThreads / width;
  const int partition = block_index() % partition_count;
  const Index column = Index{block_index() / partition_count} * width + thread_index() % width;
  float sum = 0;
  if (column < extent.columns) {
#pragma unroll 4
    for (Index row = partition * slice_count + thread_index() / width; row < extent.rows;
         row += partition_count * slice_count) {
      sum += term(row, column);
    }
  }
  float* sums = get_shared_memory<float>();
  for (int half = kBlockThreads / 2; half >= width; half /= 2) {
    if (thread_index() >= half && thread_index() < 2 * half) sums[thread_index()] = sum;
    __syncthreads();
    if (thread_index() < half) sum += sums[thread_index() + half];
  }
  if (thread_index() < width && column < extent.columns)
    store(partition * extent.columns + column, sum);
}

// Enough columns for whole memory sectors, and more if there are too few rows for all threads.
inline int choose_block_width(Extent extent) {
  const auto slice_count = std::bit_floor<std::uint64_t>(std::clamp<Index>(extent.rows / 4, 1, 16));
  return static_cast<int>(
      std::min(kBlockThreads / slice_count, std::bit_ceil<std::uint64_t>(extent.columns)));
}

template <class Term, class Store>
void sum_column_partitions(Context& context, Extent extent, Index partition_count, const Term& term,
                           const Store& store) {
  const int width = choose_block_width(extent);
  run_kernel(context, sum_columns_kernel<Term, Store>,
             {ceil_div(extent.columns, width) * partition_count, kBlockThreads * sizeof(float)},
             extent, width, narrow(partition_count), term, store);
}

// store(column, Σ partial_sums[partition, column]).
template <class Store>
void sum_partitions(Context& context, const Array<float>& partial_sums, Index partition_count,
                    const Store& store) {
  const Index column_count = partial_sums.size() / partition_count;
  sum_column_partitions(context, {partition_count, column_count}, 1,
                        LoadMatrix{partial_sums.data(), column_count}, store);
}

// store(column, Σ term(row, column)).
template <class Term, class Store>
void sum_columns(Context& context, Extent extent, const Term& term, const Store& store) {
  constexpr Index kRowsPerThread = 16;
  if (extent.columns == 0) return;
  const Index width = choose_block_width(extent);
  const Index partition_count =
      std::min(extent.rows / (kRowsPerThread * kBlockThreads / width),
               get_block_limit(context, 4) / ceil_div(extent.columns, width));
  if (partition_count <= 1) {
    sum_column_partitions(context, extent, 1, term, store);
    return;
  }
  const Array<float> partial_sums(context, partition_count * extent.columns);
  sum_column_partitions(context, extent, partition_count, term, StoreArray{partial_sums.data()});
  sum_partitions(context, partial_sums, partition_count, store);
}

}  // namespace skytape::gpu
