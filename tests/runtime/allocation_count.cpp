#include "tests/runtime/allocation_count.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace {

std::atomic<skytape::Index> allocation_count = 0;

void* allocate_counted(std::size_t bytes, std::size_t alignment) noexcept {
  ++allocation_count;
  void* block = nullptr;
  return posix_memalign(&block, std::max(alignment, alignof(std::max_align_t)), bytes) == 0
             ? block
             : nullptr;
}

void* throw_if_null(void* block) { return block != nullptr ? block : throw std::bad_alloc(); }

}  // namespace

skytape::Index skytape::testing::get_host_allocation_count() { return allocation_count; }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void* operator new(std::size_t bytes) { return throw_if_null(allocate_counted(bytes, 1)); }
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  return allocate_counted(bytes, 1);
}
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return throw_if_null(allocate_counted(bytes, static_cast<std::size_t>(alignment)));
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t) noexcept { std::free(block); }
void operator delete(void* block, std::align_val_t) noexcept { std::free(block); }
void operator delete(void* block, std::size_t, std::align_val_t) noexcept { std::free(block); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
