#include "tests/shim/memory.h"

#include <sys/mman.h>

#include <cstring>
#include <map>

#include "base/portable.h"
#include "tests/shim/fibers.h"

// Null in a program without AddressSanitizer.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::weak]] void __asan_poison_memory_region(const volatile void*, std::size_t);

namespace skytape::shim {
namespace {

constexpr std::size_t kAddressSpaceBytes = std::size_t{1} << 38U;
constexpr std::size_t kPageBytes = 4096;

// Addresses are never reused, so one mprotect call covers all blocks.
struct AddressSpace {
  char* start = static_cast<char*>(mmap(nullptr, kAddressSpaceBytes, PROT_NONE,
                                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::size_t used_bytes = 0, allocated_bytes = 0;
  std::map<void*, std::size_t> block_sizes;
};

AddressSpace& get_address_space() {
  static AddressSpace space;
  return space;
}

void set_protection(void* start, std::size_t bytes, int protection) {
  if (mprotect(start, bytes, protection) != 0) {
    abort_with_message("mprotect failed on device memory");
  }
}

void poison_region(const void* start, std::size_t bytes) {
  if (__asan_poison_memory_region != nullptr) __asan_poison_memory_region(start, bytes);
}

}  // namespace

// All bits set is a NaN as a float, and far out of range as an index.
void* allocate_device_block(std::size_t bytes) {
  AddressSpace& space = get_address_space();
  const std::size_t padded_bytes = round_up(static_cast<Index>(bytes), kPageBytes) + kPageBytes;
  if (space.used_bytes + padded_bytes > kAddressSpaceBytes) {
    abort_with_message("the device's address space is exhausted");
  }
  char* block = space.start + space.used_bytes;
  set_protection(block, padded_bytes, PROT_READ | PROT_WRITE);
  std::memset(block, 0xff, padded_bytes);
  set_protection(block, padded_bytes, PROT_NONE);
  poison_region(block + bytes, padded_bytes - bytes);
  space.used_bytes += padded_bytes;
  space.allocated_bytes += space.block_sizes[block] = bytes;
  return block;
}

void free_device_block(void* block) {
  AddressSpace& space = get_address_space();
  const auto entry = space.block_sizes.extract(block);
  if (!entry) abort_with_message("cudaFree was given an address that is not an allocated block");
  madvise(block, entry.mapped() + kPageBytes, MADV_DONTNEED);
  poison_region(block, entry.mapped());
  space.allocated_bytes -= entry.mapped();
}

std::size_t get_allocated_bytes() { return get_address_space().allocated_bytes; }

DeviceAccess::DeviceAccess() {
  set_protection(get_address_space().start, get_address_space().used_bytes, PROT_READ | PROT_WRITE);
}

DeviceAccess::~DeviceAccess() {
  set_protection(get_address_space().start, get_address_space().used_bytes, PROT_NONE);
}

}  // namespace skytape::shim
