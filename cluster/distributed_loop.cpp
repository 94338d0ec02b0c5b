#include "cluster/distributed_loop.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>

namespace skytape {
namespace {

Checkpoint::Fields add_count_field(Checkpoint::Fields state, std::vector<Index>& saved_count) {
  state["done"] = &saved_count;
  return state;
}

}  // namespace

DistributedLoop::DistributedLoop(const Ranks& ranks, Checkpoint* checkpoint, std::string task,
                                 Index total_count, Index batch_size, Checkpoint::Fields state)
    : ranks_(ranks),
      task_(std::move(task)),
      job_count_(total_count),
      batch_size_(batch_size),
      stage_(checkpoint, task_, add_count_field(std::move(state), saved_count_)) {
  std::vector<Index> saved_count = saved_count_;
  ranks_.broadcast(saved_count);
  committed_count_ = saved_count[0];
  for (MessageBuffer& buffer :
       ranks_.all_gather(MessageBuffer::from_arrays(std::vector{batch_size}))) {
    std::vector<Index> size;
    buffer.unpack(size);
    batch_size_ = std::min(batch_size_, size[0]);
  }
  stage_.require_consistent(committed_count() >= 0 && committed_count() <= job_count_);
}

void DistributedLoop::set_state_download(Index job_interval, std::function<void()> download) {
  download_interval_ = job_interval;
  download_state_ = std::move(download);
}

// In each round, consecutive ranks process consecutive batches.
DistributedLoop::Result DistributedLoop::run_local_batch(Index first_job, const Work& work) const {
  const Index job = first_job + ranks_.rank() * batch_size_;
  return job < job_count_ ? work(job, std::min(batch_size_, job_count_ - job)) : Result();
}

void DistributedLoop::gather_and_commit(const Result& local_result, const Commit& commit,
                                        const Progress& progress) {
  const auto commit_batch = [&](const Result& result) {
    stage_.update([&] {
      const Index job_count = std::min(batch_size_, job_count_ - committed_count_);
      commit(result, job_count);
      committed_count_ += job_count;
      if (committed_count_ - saved_count_[0] < download_interval_) return;
      download_state_();
      saved_count_[0] = committed_count_;
    });
    progress(task_, committed_count(), job_count_);
  };
  MessageBuffer sent;
  if (!ranks_.is_root()) {
    for (const std::vector<float>& values : local_result) sent.pack(values);
  }
  std::vector<MessageBuffer> received = ranks_.gather(std::move(sent));
  if (ranks_.is_root()) commit_batch(local_result);
  for (MessageBuffer& buffer : received) {
    Result result;
    while (buffer.has_unread_data()) buffer.unpack(result.emplace_back());
    if (!result.empty()) commit_batch(result);
  }
}

void DistributedLoop::run(const Work& work, const Commit& commit, const Progress& progress) {
  for (Index job = committed_count(); job < job_count_; job += ranks_.size() * batch_size_) {
    gather_and_commit(run_local_batch(job, work), commit, progress);
  }
}

void DistributedLoop::run_on_threads(const Work& work, const Commit& commit,
                                     const Progress& progress) {
  const Index first_job = committed_count();
  const Index round_count = ceil_div(get_remaining_per_rank(), batch_size_);
  std::exception_ptr failure;
  std::atomic<bool> has_failed = false;
#pragma omp parallel
  {
    omp_set_num_threads(1);
#pragma omp for ordered schedule(static, 1)
    for (Index round_index = 0; round_index < round_count; ++round_index) {
      Result result;
      std::exception_ptr error;
      try {
        if (!has_failed) {
          result = run_local_batch(first_job + round_index * ranks_.size() * batch_size_, work);
        }
      } catch (...) {
        error = std::current_exception();
      }
#pragma omp ordered
      try {
        if (!has_failed && error) std::rethrow_exception(error);
        if (!has_failed) gather_and_commit(result, commit, progress);
      } catch (...) {
        failure = std::current_exception();
        has_failed = true;
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace skytape
