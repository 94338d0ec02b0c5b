#pragma once

// Runs a CUDA block on one CPU thread, with a fiber for each of its threads. Each warp runs to
// its next barrier before the next warp starts, so a missing barrier gives wrong results.

#include <array>
#include <cstddef>

namespace skytape::shim {

inline constexpr int kLanes = 32;
inline constexpr int kMaxThreads = 1024;

struct LaunchIndex {
  unsigned x;
};
// The running fiber's threadIdx, blockIdx and gridDim.
inline constinit thread_local LaunchIndex thread_position{}, block_position{}, grid_size{};

// Prints the message and aborts, as a sanitizer does.
[[noreturn]] void abort_with_message(const char* message);

// Runs body(closure) in each thread, in ascending or descending order.
void run_block(int thread_count, bool is_reversed, void (*body)(const void*), const void* closure);

void wait_for_block();

// To exchange values, each lane writes its own slot and waits for the warp.
using ExchangeSlot = std::array<std::byte, 8>;
ExchangeSlot* get_next_slots();
void wait_for_warp();

// Whether this lane is the first of its warp to run after that wait.
bool is_leading_lane();

}  // namespace skytape::shim
