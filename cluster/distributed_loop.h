#pragma once

#include "base/progress.h"
#include "cluster/checkpoint.h"
#include "cluster/ranks.h"

namespace skytape {

// Distributes independent jobs, such as maps or chains, among ranks and threads. The root rank
// commits their results in order, so the output does not depend on the rank or thread count. Each
// call of `work` or `commit` handles one batch of consecutive jobs.
class DistributedLoop {
 public:
  using Result = std::vector<std::vector<float>>;
  using Work = std::function<Result(Index first_job, Index job_count)>;
  using Commit = std::function<void(const Result&, Index job_count)>;

  // `state` lists every vector that `commit` modifies. They form a Stage named `task`.
  DistributedLoop(const Ranks& ranks, Checkpoint* checkpoint, std::string task, Index total_count,
                  Index batch_size, Checkpoint::Fields state);

  // For device-resident state: `download` copies it to `state` every `job_interval` committed jobs.
  void set_state_download(Index job_interval, std::function<void()> download);

  Index committed_count() const { return committed_count_; }
  Index get_remaining_per_rank() const {
    return ceil_div(job_count_ - committed_count(), ranks_.size());
  }
  Stage& stage() { return stage_; }

  // One batch at a time, which may use all threads.
  void run(const Work& work, const Commit& commit, const Progress& progress);

  // One batch on each thread.
  void run_on_threads(const Work& work, const Commit& commit, const Progress& progress);

 private:
  Result run_local_batch(Index first_job, const Work& work) const;
  void gather_and_commit(const Result& local_result, const Commit& commit,
                         const Progress& progress);

  Ranks ranks_;
  std::string task_;
  Index job_count_, batch_size_;
  Index committed_count_ = 0, download_interval_ = 1;
  std::function<void()> download_state_ = [] {};
  std::vector<Index> saved_count_{0};  // the number of jobs included in the checkpointed state
  Stage stage_;
};

}  // namespace skytape
