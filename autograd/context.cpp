#include "autograd/context.h"

#include <stdexcept>

namespace skytape {

std::shared_ptr<void> Context::allocate(std::size_t bytes) {
  Arena::Block block{};
  try {
    block = arena_->allocate(bytes);
  } catch (const std::bad_alloc&) {
    if (live_step_count_ > 0) throw;  // a recorded step holds addresses in the step arena
    step_arena_.trim();
    block = arena_->allocate(bytes);
  }
  return {block.address, [arena = arena_, block](void* /*address*/) { arena->deallocate(block); },
          get_host_allocator()};
}

Step::~Step() {
  constexpr std::size_t kTrimThresholdBytes = 256U << 20U;
  if (--context_.live_step_count_ > 0) return;
  if (context_.is_cpu() && context_.step_arena_.reserved_bytes() >= kTrimThresholdBytes) {
    context_.step_arena_.trim();
  }
}

void Step::operator()() {
  if (replay_) {
    replay_();
    return;
  }
  run_body();
  if (context_.ranks().size() > 1) return;  // reductions across ranks run on the host
  replay_ = context_.device().record([this] { run_body(); });
}

void Step::run_body() {
  const ScopedValue step_scope(context_.arena_, &context_.step_arena_);
  body_();
  if (context_.step_arena_.get_live_block_count() > 0) {
    throw std::logic_error(
        "a tensor allocated inside a Step outlived it; a replay would overwrite it");
  }
}

}  // namespace skytape
