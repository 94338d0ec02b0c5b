#pragma once

#include <numeric>

#include "tests/shim/runtime.h"

namespace cub {

struct DeviceScan {
  template <class Value, class Count>
  static cudaError_t ExclusiveSum(void* scratch, std::size_t& scratch_bytes, const Value* values,
                                  Value* sums, Count size, cudaStream_t /*stream*/) {
    if (scratch == nullptr) {
      scratch_bytes = 1;
      return cudaSuccess;
    }
    skytape::shim::enqueue([=] { std::exclusive_scan(values, values + size, sums, Value{}); });
    return cudaSuccess;
  }
};

}  // namespace cub
