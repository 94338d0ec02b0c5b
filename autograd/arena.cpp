#include "autograd/arena.h"

#include <algorithm>

namespace skytape {

namespace {

constexpr std::size_t kLargeBlockBytes = 16U << 20U;
// In allocations: more than one UNet pass, whose blocks the next pass reuses.
constexpr std::size_t kMinIdleAge = 64;

}  // namespace

// Prefers the most recently freed block, which is likeliest to be in cache. A large block may be
// oversized, since an image and its spectrum differ by two columns. A GPU Step needs exact sizes:
// otherwise its second run, which is recorded and must not allocate, could find no idle block.
Arena::Block Arena::allocate(std::size_t bytes) {
  ++allocation_count_;
  auto match = std::ranges::find(idle_blocks_.rbegin(), idle_blocks_.rend(), bytes, &Block::bytes);
  const bool is_cpu = device_.backend() == Backend::kCpu;
  const bool is_recorded = reclaim_source_ != this && !is_cpu;
  if (match == idle_blocks_.rend() && bytes >= kLargeBlockBytes && !is_recorded) {
    match = std::find_if(idle_blocks_.rbegin(), idle_blocks_.rend(), [&](const Block& block) {
      return block.bytes > bytes && block.bytes < bytes + bytes / 4;
    });
  }
  if (match != idle_blocks_.rend()) {
    const Block block = *match;
    idle_blocks_.erase(std::next(match).base());
    return block;
  }
  if (is_cpu && bytes >= kLargeBlockBytes) {
    reclaim_source_->trim(bytes, reclaim_source_ == this ? kMinIdleAge : 0);
  }
  idle_blocks_.reserve(block_count_ + 1);  // so that deallocate cannot throw
  void* address = nullptr;
  try {
    address = device_.allocate(bytes);
  } catch (const std::bad_alloc&) {
    reclaim_source_->trim();
    address = device_.allocate(bytes);
  }
  ++block_count_;
  reserved_bytes_ += bytes;
  return {address, bytes};
}

void Arena::deallocate(Block block) noexcept {
  idle_blocks_.push_back({block.address, block.bytes, allocation_count_});
}

void Arena::trim(std::size_t bytes, std::size_t min_age) noexcept {
  auto block = idle_blocks_.begin();
  for (std::size_t released_bytes = 0; block != idle_blocks_.end() && released_bytes < bytes;
       ++block) {
    if (allocation_count_ - block->idle_since < min_age) break;
    device_.release(block->address);
    released_bytes += block->bytes;
    reserved_bytes_ -= block->bytes;
    --block_count_;
  }
  idle_blocks_.erase(idle_blocks_.begin(), block);
}

}  // namespace skytape
