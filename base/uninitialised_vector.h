#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <memory>
#include <new>
#include <vector>

#include "base/huge_pages.h"

namespace skytape {

// Allocates large blocks with mmap, in huge pages, so that freeing returns them to the system.
template <class T>
struct PageAllocator {
  using value_type = T;

  PageAllocator() = default;
  template <class Other>
  PageAllocator(const PageAllocator<Other>& /*other*/) {}
  bool operator==(const PageAllocator&) const = default;

  T* allocate(std::size_t count) {
    if (count * sizeof(T) < kHugePageBytes) return std::allocator<T>().allocate(count);
    void* block = mmap(nullptr, get_mapped_bytes(count), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) throw std::bad_alloc();
    advise_huge_pages(block, count * sizeof(T));
    return static_cast<T*>(block);
  }

  void deallocate(T* block, std::size_t count) {
    if (count * sizeof(T) < kHugePageBytes) return std::allocator<T>().deallocate(block, count);
    munmap(block, get_mapped_bytes(count));
  }

  template <class Value>
  void construct(Value* address) {
    new (address) Value;
  }

 private:
  // Linux aligns a mapping of whole huge pages.
  static std::size_t get_mapped_bytes(std::size_t count) {
    return (count * sizeof(T) + kHugePageBytes - 1) / kHugePageBytes * kHugePageBytes;
  }
};

// New elements use no memory until they are written, so the writers' page faults run in parallel.
template <class T>
using UninitialisedVector = std::vector<T, PageAllocator<T>>;

}  // namespace skytape
