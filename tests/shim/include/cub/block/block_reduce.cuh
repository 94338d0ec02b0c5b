#pragma once

#include <limits>
#include <numeric>

#include "ops/cuda/hardware.cuh"

namespace cub {

template <class T, int kThreads>
class BlockReduce {
 public:
  struct TempStorage {
    T values[kThreads];
  };

  explicit BlockReduce(TempStorage& storage) : values_(storage.values) {}

  // As in CUB, only thread 0 gets the sum, and no barrier comes before or after.
  T Sum(T value) {
    values_[threadIdx.x] = value;
    __syncthreads();
    return threadIdx.x == 0 ? std::accumulate(values_, values_ + kThreads, T{})
                            : std::numeric_limits<T>::quiet_NaN();
  }

 private:
  T* values_;
};

}  // namespace cub
