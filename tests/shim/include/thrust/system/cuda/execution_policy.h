#pragma once

#include "tests/shim/runtime.h"

namespace thrust::cuda {

struct Policy {
  Policy on(cudaStream_t /*stream*/) const { return *this; }
};
inline constexpr Policy par_nosync;

}  // namespace thrust::cuda
