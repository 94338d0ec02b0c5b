#pragma once

#include <functional>
#include <memory>
#include <memory_resource>
#include <utility>

#include "autograd/arena.h"
#include "autograd/device.h"
#include "cluster/ranks.h"

namespace skytape {

class Checkpoint;
class Tape;

// Sets a variable, and restores its previous value on destruction.
template <class T>
class ScopedValue {
 public:
  ScopedValue(T& variable, T value)
      : variable_(variable), previous_(std::exchange(variable, value)) {}
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;
  ~ScopedValue() { variable_ = previous_; }

 private:
  T& variable_;
  T previous_;
};

// A device and its memory. It serves one calling thread and must outlive its tensors.
class Context {
  struct RunState {
    Ranks ranks;
    Checkpoint* checkpoint = nullptr;
  };

 public:
  Context() : Context(make_cpu_device()) {}
  explicit Context(std::unique_ptr<Device> device, Ranks ranks = {},
                   Checkpoint* checkpoint = nullptr)
      : device_(std::move(device)),
        run_state_{ranks, checkpoint},
        persistent_arena_(*device_, &persistent_arena_),
        step_arena_(*device_, &persistent_arena_) {}

  // The ranks among which long work is distributed, and its checkpoint, which may be null.
  const Ranks& ranks() const { return run_state_.ranks; }
  Checkpoint* checkpoint() const { return run_state_.checkpoint; }

  // Within this scope, work runs on this rank only and is not checkpointed.
  ScopedValue<RunState> make_local_scope() { return {run_state_, {}}; }

  Device& device() const { return *device_; }
  bool is_cpu() const { return device_->backend() == Backend::kCpu; }

  // Uninitialised device memory, which returns to its arena when its last owner is destroyed.
  std::shared_ptr<void> allocate(std::size_t bytes);

  // Frees the persistent arena's idle blocks. On a GPU freeing synchronises the device, so the
  // arena is trimmed only when an allocation fails.
  void trim() {
    if (is_cpu()) persistent_arena_.trim();
  }
  // For use between phases with different block sizes. Above 1 GiB, memory outweighs page faults.
  void trim_if_large() {
    if (get_reserved_bytes() > 1U << 30U) trim();
  }
  std::size_t get_reserved_bytes() const {
    return persistent_arena_.reserved_bytes() + step_arena_.reserved_bytes();
  }

  // Pooled host memory for handles and tape nodes.
  std::pmr::polymorphic_allocator<> get_host_allocator() { return &host_pool_; }

  // The tape that is recording, if any.
  Tape* tape() const { return tape_; }
  ScopedValue<Tape*> make_no_tape_scope() { return {tape_, nullptr}; }

  // For data that an op builds on first use and caches, even inside a Step.
  ScopedValue<Arena*> make_persistent_scope() { return {arena_, &persistent_arena_}; }

 private:
  friend class Step;
  friend class Tape;

  std::unique_ptr<Device> device_;
  RunState run_state_;
  std::pmr::unsynchronized_pool_resource host_pool_{{.largest_required_pool_block = 1U << 16U}};
  Arena persistent_arena_;
  Arena step_arena_;
  Arena* arena_ = &persistent_arena_;
  Tape* tape_ = nullptr;
  int live_step_count_ = 0;  // each may have recorded addresses in the step arena
};

// Work that runs many times with the same launches, such as a training step. The first call warms
// the step arena up; from then on the device may replay it without running `body`. So `body` must
// read nothing back to the host, and must leave its results in tensors that were allocated before.
class Step {
 public:
  Step(Context& context, std::function<void()> body) : context_(context), body_(std::move(body)) {
    ++context_.live_step_count_;
  }
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  ~Step();

  void operator()();

  // Call this after replacing a tensor that `body` reads.
  void discard_recording() { replay_ = nullptr; }

 private:
  void run_body();

  Context& context_;
  std::function<void()> body_;
  std::function<void()> replay_;
};

}  // namespace skytape
