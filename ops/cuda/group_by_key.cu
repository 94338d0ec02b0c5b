// All calls of CUB's and Thrust's device-wide algorithms, which are slow to compile.

#include <thrust/binary_search.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/sequence.h>
#include <thrust/system/cuda/execution_policy.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "ops/cuda/for_each.cuh"
#include "ops/cuda/group_by_key.h"
#include "ops/reductions.h"

namespace skytape {
namespace gpu {
namespace {

// CUB's first call only reports the size of the scratch memory.
template <class Algorithm>
void run_with_scratch(Context& context, const char* action, const Algorithm& algorithm) {
  std::size_t scratch_bytes = 0;
  check_cuda(algorithm(nullptr, scratch_bytes), action);
  check_cuda(algorithm(context.allocate(scratch_bytes).get(), scratch_bytes), action);
}

// Writes the sorted keys, and returns their original indices.
template <class Key>
Array<Index> sort_keys(const Key* keys, int key_bits, const Array<Key>& sorted) {
  Context& context = sorted.context();
  const Index size = sorted.size();
  const Array<Index> order(context, size);
  if (size == 0) return order;
  cudaStream_t stream = CudaDevice::from_context(context).get_stream();
  const Array<Index> indices(context, size);
  thrust::sequence(thrust::cuda::par_nosync.on(stream), indices.data(), indices.data() + size);
  run_with_scratch(context, "sorting", [&](void* scratch, std::size_t& scratch_bytes) {
    return cub::DeviceRadixSort::SortPairs(scratch, scratch_bytes, keys, sorted.data(),
                                           indices.data(), order.data(), size, 0, key_bits, stream);
  });
  return order;
}

struct FlagGroupStarts {
  const std::uint64_t* sorted;
  Index size;
  Index* flags;

  __device__ void operator()(Index i) const {
    flags[i] = i < size && (i == 0 || sorted[i] != sorted[i - 1]) ? 1 : 0;
  }
};

struct WriteGroupStarts {
  const std::uint64_t* sorted;
  Index size;
  const Index* group_indices;
  Index* offsets;
  std::uint64_t* keys;

  __device__ void operator()(Index i) const {
    if (i < size && group_indices[i + 1] == group_indices[i]) return;
    offsets[group_indices[i]] = i;
    if (i < size) keys[group_indices[i]] = sorted[i];
  }
};

}  // namespace

KeyGroups group_by_key(Context& context, const std::int32_t* keys, Index size, Index key_count) {
  // Keys are never negative, and sorting them as unsigned lets the high bits be skipped.
  const Array<std::uint32_t> sorted(context, size);
  const Array<Index> order =
      sort_keys(reinterpret_cast<const std::uint32_t*>(keys), count_key_bits(key_count), sorted);
  const Array<Index> offsets(context, key_count + 1);
  const thrust::counting_iterator<std::uint32_t> first_key(0);
  thrust::lower_bound(thrust::cuda::par_nosync.on(CudaDevice::from_context(context).get_stream()),
                      sorted.data(), sorted.data() + size, first_key, first_key + (key_count + 1),
                      offsets.data());
  return {offsets, order};
}

DistinctKeys group_distinct_keys(const Array<std::uint64_t>& keys, int key_bits) {
  Context& context = keys.context();
  const Index size = keys.size();
  const Array<std::uint64_t> sorted(context, size);
  const Array<Index> order = sort_keys(keys.data(), key_bits, sorted);
  const Array<Index> starts(context, size + 1);
  run_elements(context, size + 1, FlagGroupStarts{sorted.data(), size, starts.data()});
  const Index group_count = convert_counts_to_offsets(starts);
  DistinctKeys groups{{{context, group_count + 1}, order}, {context, group_count}};
  run_elements(context, size + 1,
               WriteGroupStarts{sorted.data(), size, starts.data(), groups.offsets.data(),
                                groups.keys.data()});
  return groups;
}

Index convert_counts_to_offsets(const Array<Index>& counts) {
  launch(counts.context(), ExclusiveSum{counts.size(), counts.data()});
  return counts.slice(counts.size() - 1, 1).read()[0];
}

}  // namespace gpu

void ExclusiveSum::on_cuda(Context& context) const {
  cudaStream_t stream = gpu::CudaDevice::from_context(context).get_stream();
  gpu::run_with_scratch(context, "scanning", [&](void* scratch, std::size_t& scratch_bytes) {
    return cub::DeviceScan::ExclusiveSum(scratch, scratch_bytes, values, values, size, stream);
  });
}

}  // namespace skytape
