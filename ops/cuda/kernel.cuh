#pragma once

// Kernel launches, thread indices and float2/float4 arithmetic.

#include <algorithm>
#include <cstdint>

#include "autograd/array.h"
#include "ops/cuda/device.h"
#include "ops/cuda/hardware.cuh"
#include "ops/leaky_relu.h"

namespace skytape::gpu {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffffU;
inline constexpr int kBlockThreads = 256;  // the default block size

// Grids and blocks are 1-D, because the y and z axes are limited to 65,535 blocks.
struct LaunchConfig {
  Index block_count;
  std::size_t shared_bytes = 0;
  int thread_count = kBlockThreads;
};

template <class... Parameters, class... Arguments>
void run_kernel(Context& context, void (*kernel)(Parameters...), LaunchConfig config,
                const Arguments&... arguments) {
  if (config.block_count == 0) return;
  CudaDevice& device = CudaDevice::from_context(context);
  check_cuda(
      launch_kernel(kernel, narrow(config.block_count), config.thread_count, config.shared_bytes,
                    device.shared_bytes_limit(), device.get_stream(), arguments...),
      "launching a kernel");
}

// The grid size that gives each multiprocessor `blocks_per_sm` blocks.
inline Index get_block_limit(Context& context, Index blocks_per_sm) {
  return blocks_per_sm * CudaDevice::from_context(context).multiprocessor_count();
}

// A tensor may be a slice of another, so vector accesses need this check.
template <class Vector>
bool is_aligned(const float* data) {
  return reinterpret_cast<std::uintptr_t>(data) % sizeof(Vector) == 0;
}

__device__ inline int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ inline int block_index() { return static_cast<int>(blockIdx.x); }
__device__ inline int block_count() { return static_cast<int>(gridDim.x); }
__device__ inline int lane_index() { return static_cast<int>(threadIdx.x % kWarpSize); }
__device__ inline int warp_index() { return static_cast<int>(threadIdx.x / kWarpSize); }

__device__ inline float4 splat(float x) { return {x, x, x, x}; }
__device__ inline float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
__device__ inline float4 operator+(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}
__device__ inline float4 operator*(float a, float4 b) {
  return {a * b.x, a * b.y, a * b.z, a * b.w};
}

__device__ inline float4 activate_backward(LeakyRelu activation, float4 y, float4 dy) {
  return {activation.backward(y.x, dy.x), activation.backward(y.y, dy.y),
          activation.backward(y.z, dy.z), activation.backward(y.w, dy.w)};
}

// The sum over each aligned group of `lane_count` lanes, a power of two. All lanes must call it.
template <class T>
__device__ T sum_lanes(T value, int lane_count) {
  for (int step = lane_count / 2; step > 0; step /= 2)
    value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

}  // namespace skytape::gpu
