#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "autograd/device.h"

namespace skytape {

// Caches freed device blocks and reuses them by size, so repeated work allocates only once.
class Arena {
 public:
  struct Block {
    void* address;
    std::size_t bytes;
    std::size_t idle_since = 0;  // the allocation count when it was freed
  };

  // Before a large new block is allocated on the CPU, `reclaim_source` releases as many idle bytes.
  // If it is this arena, recently used blocks are retained.
  Arena(Device& device, Arena* reclaim_source) : device_(device), reclaim_source_(reclaim_source) {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() { trim(); }

  Block allocate(std::size_t bytes);
  void deallocate(Block block) noexcept;

  // Returns idle blocks to the device, the oldest first.
  void trim(std::size_t bytes = SIZE_MAX, std::size_t min_age = 0) noexcept;

  std::size_t get_live_block_count() const { return block_count_ - idle_blocks_.size(); }
  std::size_t reserved_bytes() const { return reserved_bytes_; }

 private:
  Device& device_;
  Arena* reclaim_source_;
  std::vector<Block> idle_blocks_;
  std::size_t block_count_ = 0, allocation_count_ = 0;
  std::size_t reserved_bytes_ = 0;
};

}  // namespace skytape
