#pragma once

// Utilities for both host code and device code.

#include <algorithm>
#include <atomic>
#include <cstdint>

#ifdef __CUDACC__
#define SKYTAPE_PORTABLE __host__ __device__
#else
#define SKYTAPE_PORTABLE
#endif

namespace skytape {

using Index = std::int64_t;

SKYTAPE_PORTABLE constexpr Index ceil_div(Index n, Index step) { return (n + step - 1) / step; }
SKYTAPE_PORTABLE constexpr Index round_up(Index n, Index step) { return ceil_div(n, step) * step; }

// Integer sums, unlike float sums, do not depend on the order of the additions.
SKYTAPE_PORTABLE inline void add_atomically(Index& sum, Index term) {
#ifdef __CUDA_ARCH__
  atomicAdd(reinterpret_cast<unsigned long long*>(&sum), static_cast<unsigned long long>(term));
#else
  std::atomic_ref(sum).fetch_add(term, std::memory_order_relaxed);
#endif
}

// The number of leading values that are at most `value`, in a sorted array.
template <class T>
SKYTAPE_PORTABLE constexpr Index find_upper_bound(const T* sorted, Index size, T value) {
  return std::upper_bound(sorted, sorted + size, value) - sorted;
}

template <class T>
SKYTAPE_PORTABLE constexpr T square(T x) {
  return x * x;
}

}  // namespace skytape
