#include "tests/shim/fibers.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <span>

namespace skytape::shim {
namespace {

enum class State : std::uint8_t { kReady, kAtExchange, kAtBarrier, kDone };

// swapcontext makes a system call, so it only starts a fiber. All later switches use
// __builtin_longjmp, which sanitizers do not intercept.
using JumpBuffer = std::array<void*, 5>;

struct Fiber {
  JumpBuffer jump_buffer;
  bool is_started;
  State state;
  unsigned exchange_count;
};

constexpr std::size_t kStackBytes = 128 << 10;

// Each host thread runs blocks on its own fibers.
thread_local std::array<Fiber, kMaxThreads> fibers;
thread_local std::array<std::array<ExchangeSlot, kLanes>, 2>
    exchange_slots;  // a lane may be one exchange ahead
thread_local JumpBuffer scheduler;
thread_local void (*thread_body)(const void*);
thread_local const void* thread_closure;
thread_local bool is_on_fiber = false;
thread_local int pending_lane_count, lane_step;

constexpr const char* kWarpDeadlock = "deadlock: part of a warp missed a shuffle or a barrier";

void start_fiber();

// Switches to the warp's next lane, or back to the scheduler after the last.
[[gnu::noinline]] void switch_to_next_lane() {
  if (pending_lane_count == 0) __builtin_longjmp(scheduler.data(), 1);
  --pending_lane_count;
  thread_position.x += lane_step;
  if (!fibers[thread_position.x].is_started) start_fiber();
  __builtin_longjmp(fibers[thread_position.x].jump_buffer.data(), 1);
}

[[gnu::noinline]] void suspend_fiber(State state) {
  if (!is_on_fiber) abort_with_message(kWarpDeadlock);
  Fiber& fiber = fibers[thread_position.x];
  fiber.state = state;
  if (__builtin_setjmp(fiber.jump_buffer.data()) == 0) switch_to_next_lane();
}

void run_fiber_loop() {
  while (true) {
    thread_body(thread_closure);
    suspend_fiber(State::kDone);
  }
}

[[gnu::noinline]] void start_fiber() {
  thread_local ucontext_t context;
  getcontext(&context);
  // Stacks a whole number of pages apart would all fall in the same cache sets.
  context.uc_stack.ss_sp = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  context.uc_stack.ss_size = kStackBytes - thread_position.x % kLanes * 128;
  makecontext(&context, run_fiber_loop, 0);
  fibers[thread_position.x].is_started = true;
  setcontext(&context);
}

// Runs consecutive lanes, each up to its next wait.
[[gnu::noinline]] void resume_lanes(int first_thread, int lane_count) {
  thread_position.x = first_thread - lane_step;
  pending_lane_count = lane_count;
  is_on_fiber = true;
  if (__builtin_setjmp(scheduler.data()) == 0) switch_to_next_lane();
  is_on_fiber = false;
}

int get_ordered_index(int i, int count, bool is_reversed) {
  return is_reversed ? count - 1 - i : i;
}

State get_common_state(int first, int count, const char* error_message) {
  const auto group = std::span(fibers).subspan(first, count);
  const State state = group[0].state;
  if (std::ranges::count(group, state, &Fiber::state) != count) abort_with_message(error_message);
  return state;
}

// If the leading lane ends without ever waiting, so must the others, and they need no fibers.
void run_warp(int first, bool is_reversed) {
  const int leader = first + get_ordered_index(0, kLanes, is_reversed);
  lane_step = is_reversed ? -1 : 1;
  do {
    if (fibers[leader].state != State::kReady) {
      resume_lanes(leader, kLanes);
      continue;
    }
    resume_lanes(leader, 1);
    if (fibers[leader].state != State::kDone) {
      resume_lanes(leader + lane_step, kLanes - 1);
      continue;
    }
    for (int lane = 1; lane < kLanes; ++lane) {
      thread_position.x = leader + lane * lane_step;
      thread_body(thread_closure);
      fibers[thread_position.x].state = State::kDone;
    }
  } while (get_common_state(first, kLanes, kWarpDeadlock) == State::kAtExchange);
}

}  // namespace

void abort_with_message(const char* message) {
  std::fprintf(stderr, "CUDA shim: %s\n", message);
  std::abort();
}

void run_block(int thread_count, bool is_reversed, void (*body)(const void*), const void* closure) {
  thread_body = body;
  thread_closure = closure;
  for (Fiber& fiber : std::span(fibers).first(thread_count)) {
    fiber.state = State::kReady;
    fiber.exchange_count = 0;
  }
  const int warp_count = thread_count / kLanes;
  do {
    for (int i = 0; i < warp_count; ++i) {
      run_warp(get_ordered_index(i, warp_count, is_reversed) * kLanes, is_reversed);
    }
  } while (get_common_state(0, thread_count, "deadlock: part of a block missed a barrier") ==
           State::kAtBarrier);
}

void wait_for_block() { suspend_fiber(State::kAtBarrier); }

ExchangeSlot* get_next_slots() {
  return exchange_slots[fibers[thread_position.x].exchange_count++ % 2].data();
}

void wait_for_warp() { suspend_fiber(State::kAtExchange); }

bool is_leading_lane() { return pending_lane_count == kLanes - 1; }

}  // namespace skytape::shim
