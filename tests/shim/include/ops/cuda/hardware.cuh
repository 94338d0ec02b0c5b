#pragma once

// Replaces ops/cuda/hardware.cuh and the built-ins that nvcc supplies.

#include <cuda_runtime.h>

#include <bit>
#include <cstring>
#include <tuple>

#include "tests/shim/fibers.h"
#include "tests/shim/runtime.h"
#include "tests/shim/tensor_cores.h"

#undef __launch_bounds__
#undef __grid_constant__
#define __launch_bounds__(...)
#define __grid_constant__
#define threadIdx ::skytape::shim::thread_position
#define blockIdx ::skytape::shim::block_position
#define gridDim ::skytape::shim::grid_size

namespace skytape::shim {

// Gathers one value from every lane of the warp.
template <class T>
class WarpValues {
 public:
  WarpValues(unsigned mask, const T& lane_value) : slots_(get_next_slots()) {
    static_assert(sizeof(T) <= sizeof(ExchangeSlot));
    if (mask != ~0U) abort_with_message("only whole warps can exchange values");
    std::memcpy(&slots_[thread_position.x % kLanes], &lane_value, sizeof(T));
    wait_for_warp();
  }
  [[gnu::no_sanitize("address", "alignment")]] T operator[](unsigned lane) const {
    T value;
    std::memcpy(&value, &slots_[lane], sizeof(T));
    return value;
  }

 private:
  ExchangeSlot* slots_;
};

}  // namespace skytape::shim

inline void __syncthreads() { skytape::shim::wait_for_block(); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }

template <class T>
T __ldg(const T* address) {
  return *address;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int step) {
  return skytape::shim::WarpValues(mask, value)[(threadIdx.x ^ step) % skytape::shim::kLanes];
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  const skytape::shim::WarpValues votes(mask, vote);
  unsigned bits = 0;
  for (unsigned lane = 0; lane < skytape::shim::kLanes; ++lane)
    bits |= unsigned{votes[lane]} << lane;
  return bits;
}

namespace skytape::gpu {

template <class... Parameters, class... Arguments>
cudaError_t launch_kernel(void (*kernel)(Parameters...), int block_count, int thread_count,
                          std::size_t shared_bytes, std::size_t /*shared_bytes_limit*/,
                          cudaStream_t /*stream*/, const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096, "too many bytes of kernel parameters");
  static_assert((std::is_trivially_copyable_v<Parameters> && ...));
  return shim::launch(block_count, thread_count, shared_bytes, [=] { kernel(arguments...); });
}

template <class T>
T* get_shared_memory() {
  return static_cast<T*>(shim::get_shared_memory());
}

inline float to_tf32(float x) {
  if (x != x) return x;
  return shim::truncate_to_tf32(std::bit_cast<float>(std::bit_cast<unsigned>(x) + 0x1000U));
}

inline void tensor_multiply_add(float4 a, float2 b, float (&c)[4]) {
  shim::queue_tensor_product({{a.x, a.y, a.z, a.w}, {b.x, b.y}, c});
}

inline void finish_tensor_products() { shim::run_tensor_products(); }

}  // namespace skytape::gpu
