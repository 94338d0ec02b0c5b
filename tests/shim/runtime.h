#pragma once

// Emulates the CUDA runtime and cuFFT for the back end's real host code. It enforces the rules of
// stream capture, and defers queued work until the host synchronises.

#include <driver_types.h>

#include <cstddef>
#include <functional>

namespace skytape::shim {

struct GpuConfig {
  int major = 9;
  int multiprocessor_count = 2;
  int shared_bytes = 227 << 10;
  std::size_t memory_bytes = std::size_t{4} << 30;
  bool is_reversed = false;  // the order of blocks, warps and lanes
  bool is_parallel = false;  // whether blocks run on several threads
};
extern GpuConfig simulated_gpu;  // the programs take memory_bytes from SKYTAPE_SHIM_MEMORY_BYTES

// Adds the work to the stream, or to the graph that is being captured. Only such work may access
// device memory.
void enqueue(std::function<void()> work);
void run_queued_work();

cudaError_t launch(int block_count, int thread_count, std::size_t shared_bytes,
                   std::function<void()> thread_function);

// Returns the running block's shared memory.
void* get_shared_memory();

// For calls that CUDA forbids during a capture.
bool is_capturing();

}  // namespace skytape::shim
