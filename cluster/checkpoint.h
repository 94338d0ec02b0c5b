#pragma once

// A resumed run starts from the top, and each stage skips the work that it had completed. Random
// numbers depend only on a step's index, so the result is the same.

#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "base/portable.h"

namespace skytape {

// The state of a run's stages, as vectors named "SCOPE/.../STAGE.FIELD". Another thread may save it
// at any time.
class Checkpoint {
 public:
  using Values = std::variant<std::vector<float>, std::vector<Index>>;
  using Field = std::variant<std::vector<float>*, std::vector<Index>*>;
  using Fields = std::map<std::string, Field>;

  // `source` names the checkpoint in error messages. `saved` may hold format 1's numbered keys.
  Checkpoint(std::string source, std::map<std::string, Values> saved, double save_seconds)
      : source_(std::move(source)), stored_(std::move(saved)), save_interval_(save_seconds) {}

  // Calls write(fields) if a stage has been updated since the last call.
  void save(const std::function<void(const Fields&)>& write);

  // Rate limit for state that is costly to download: true about twice per save interval.
  bool claim_snapshot();

  // Whether the last stage is closed, so that the run only has to write its results.
  bool is_closed();

 private:
  friend class CheckpointScope;
  friend class Stage;

  std::string source_;
  std::mutex mutex_;
  std::map<std::string, Values> stored_;  // fields of finished stages and of those not yet started
  Fields active_;
  std::string scope_path_;
  std::set<std::string> stage_paths_;
  std::chrono::duration<double> save_interval_;
  std::chrono::steady_clock::time_point last_snapshot_ = std::chrono::steady_clock::now();
  bool is_dirty_ = false, is_closed_ = false;
};

// Prefixes "NAME/" to the path of every Stage constructed during its lifetime. Work that a run
// repeats needs a scope for each repetition. `checkpoint` may be null.
class CheckpointScope {
 public:
  CheckpointScope(Checkpoint* checkpoint, const std::string& name);
  CheckpointScope(const CheckpointScope&) = delete;
  CheckpointScope& operator=(const CheckpointScope&) = delete;
  ~CheckpointScope();

 private:
  Checkpoint* checkpoint_;
  std::string parent_path_;
};

// Registers vectors with a checkpoint: the constructor restores them, and the destructor moves them
// into it. With a null checkpoint, as on all ranks but the root, nothing is stored.
class Stage {
 public:
  // A non-empty vector must match its saved size. Throws std::logic_error if the run has already
  // used `name` in the current scope.
  Stage(Checkpoint* checkpoint, const std::string& name, const Checkpoint::Fields& fields);
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage();

  // The vectors may be modified only inside `modify`, which excludes a concurrent save.
  void update(const std::function<void()>& modify);

  // Unregisters the vectors without moving them, for a last stage that holds the run's results.
  void close();

  // Throws InputError if the caller found the restored vectors inconsistent with this run.
  void require_consistent(bool is_consistent) const;

 private:
  Checkpoint* checkpoint_;
  std::string path_;
  std::vector<std::string> keys_;
};

}  // namespace skytape
