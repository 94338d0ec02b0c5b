#pragma once

#include <atomic>
#include <exception>
#include <optional>

#include "base/interruption.h"
#include "base/portable.h"

namespace skytape {

// Runs work(job, scratch) for each job in parallel, with one make_scratch() result per thread.
// Rethrows the exception of the lowest-numbered job that failed, as a serial loop would.
template <class MakeScratch, class Work>
void parallel_for(Index job_count, const MakeScratch& make_scratch, const Work& work) {
  std::atomic<Index> first_failed_job = job_count;
  std::exception_ptr failure;
#pragma omp parallel if (job_count > 1)
  {
    std::optional<decltype(make_scratch())> scratch;
#pragma omp for schedule(dynamic)
    for (Index job = 0; job < job_count; ++job) {
      if (job > first_failed_job) continue;
      try {
        throw_if_cancelled();
        if (!scratch) scratch.emplace(make_scratch());
        work(job, *scratch);
      } catch (...) {
        scratch.reset();
#pragma omp critical(skytape_failure)
        if (job < first_failed_job) {
          first_failed_job = job;
          failure = std::current_exception();
        }
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

template <class Work>
void parallel_for(Index job_count, const Work& work) {
  parallel_for(job_count, [] { return 0; }, [&](Index job, int /*scratch*/) { work(job); });
}

}  // namespace skytape
