#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <mutex>

#include "base/interruption.h"
#include "base/portable.h"

namespace skytape {

// The serial part of a block's work, which follows its parallel part.
using Merge = std::function<void()>;

// Each thread fills its Block with fetch(block), under a mutex, until that returns false, and runs
// work(block) concurrently. The Merge functions that `work` returns run in block order, so sums and
// the first error do not depend on thread scheduling.
template <class Block, class Fetch, class Work>
void run_pipeline(const Fetch& fetch, const Work& work) {
  std::mutex fetch_mutex;
  Index fetched_count = 0;
  std::atomic<Index> merged_count = 0;
  std::atomic<bool> is_finished = false;
  std::exception_ptr failure;
#pragma omp parallel
  for (Block block; !is_finished;) {
    Index block_index = 0;
    Merge merge = [&] { is_finished = true; };
    try {
      std::unique_lock lock(fetch_mutex);
      block_index = fetched_count++;
      throw_if_cancelled();
      if (fetch(block)) {
        lock.unlock();
        merge = work(block);
      }
    } catch (...) {
      merge = [error = std::current_exception()] { std::rethrow_exception(error); };
    }
    for (Index current = merged_count; current != block_index; current = merged_count) {
      merged_count.wait(current);
    }
    try {
      if (!is_finished) merge();
    } catch (...) {
      failure = std::current_exception();
      is_finished = true;
    }
    ++merged_count;
    merged_count.notify_all();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace skytape
