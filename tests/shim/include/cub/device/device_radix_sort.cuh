#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "tests/shim/runtime.h"

namespace cub {

struct DeviceRadixSort {
  template <class Key, class Value, class Count>
  static cudaError_t SortPairs(void* scratch, std::size_t& scratch_bytes, const Key* keys,
                               Key* sorted_keys, const Value* values, Value* sorted_values,
                               Count size, int first_bit, int end_bit, cudaStream_t /*stream*/) {
    if (scratch == nullptr) {
      scratch_bytes = (size + 1) * sizeof(Count);
      return cudaSuccess;
    }
    skytape::shim::enqueue([=] {
      const auto digits = [&](Count i) {
        return keys[i] % (std::uint64_t{1} << end_bit) >> first_bit;
      };
      auto* order = static_cast<Count*>(scratch);
      std::iota(order, order + size, 0);
      std::stable_sort(order, order + size,
                       [&](Count a, Count b) { return digits(a) < digits(b); });
      for (Count i = 0; i < size; ++i) {
        sorted_keys[i] = keys[order[i]];
        sorted_values[i] = values[order[i]];
      }
    });
    return cudaSuccess;
  }
};

}  // namespace cub
