#pragma once

#include <sys/mman.h>

#include <memory>
#include <vector>

namespace skytape {

inline constexpr std::size_t kHugePageBytes = 2U << 20U;

// Calls madvise on the whole huge pages inside the block.
inline void advise_pages(void* block, std::size_t bytes, int advice) {
  if (std::align(kHugePageBytes, kHugePageBytes, block, bytes) == nullptr) return;
  madvise(block, bytes / kHugePageBytes * kHugePageBytes, advice);
}

// A hint that avoids most of a large new block's page faults and TLB misses.
inline void advise_huge_pages([[maybe_unused]] void* block, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  advise_pages(block, bytes, MADV_HUGEPAGE);
#endif
}

template <class T>
void reserve_in_huge_pages(std::vector<T>& values, std::size_t count) {
  if (count <= values.capacity()) return;
  values.reserve(count);
  advise_huge_pages(values.data(), count * sizeof(T));
}

template <class T>
[[gnu::noinline]] std::vector<T> make_huge_page_zeros(std::size_t count) {
  std::vector<T> values;
  reserve_in_huge_pages(values, count);
  values.assign(count, T());
  return values;
}

}  // namespace skytape
