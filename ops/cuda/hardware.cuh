#pragma once

// The code that requires nvcc. The test shim replaces this file.

#include <cuda_runtime.h>

#include <cstddef>

namespace skytape::gpu {

template <class... Parameters, class... Arguments>
cudaError_t launch_kernel(void (*kernel)(Parameters...), int block_count, int thread_count,
                          std::size_t shared_bytes, std::size_t shared_bytes_limit,
                          cudaStream_t stream, const Arguments&... arguments) {
  constexpr std::size_t kDefaultSharedBytes = 48 * 1024;
  // Requests the device limit, because a smaller value could invalidate a launch in a graph.
  if (shared_bytes > kDefaultSharedBytes) {
    const cudaError_t status = cudaFuncSetAttribute(
        kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(shared_bytes_limit));
    if (status != cudaSuccess) return status;
  }
  kernel<<<block_count, thread_count, shared_bytes, stream>>>(arguments...);
  return cudaGetLastError();
}

// The launch's dynamic shared memory.
template <class T>
__device__ T* get_shared_memory() {
  extern __shared__ float4 block_memory[];
  return reinterpret_cast<T*>(block_memory);
}

// Rounds to 10 bits of fraction. The tensor cores would truncate, which biases sums.
__device__ inline float to_tf32(float x) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return __uint_as_float(bits);
}

// A warp's C[16, 8] += A[16, 8] · B[8, 8] on the tensor cores. Lane 4g + t holds
//   a = A[g, t], A[g + 8, t], A[g, t + 4], A[g + 8, t + 4]
//   b = B[t, g], B[t + 4, g]
//   c = C[g, 2t], C[g, 2t + 1], C[g + 8, 2t], C[g + 8, 2t + 1]
__device__ inline void tensor_multiply_add(float4 a, float2 b, float (&c)[4]) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(__float_as_uint(a.x)), "r"(__float_as_uint(a.y)), "r"(__float_as_uint(a.z)),
        "r"(__float_as_uint(a.w)), "r"(__float_as_uint(b.x)), "r"(__float_as_uint(b.y)));
}

// Must be called before the results of tensor_multiply_add are read. Only the shim defers them.
__device__ inline void finish_tensor_products() {}

}  // namespace skytape::gpu
