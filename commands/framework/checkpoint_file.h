#pragma once

#include <chrono>
#include <optional>
#include <thread>

#include "cluster/checkpoint.h"
#include "commands/framework/run_identity.h"

namespace skytape {

// A run's checkpoint, and the safetensors file that it is saved to at intervals.
class CheckpointFile {
 public:
  struct Options {
    std::string path;
    double seconds;
    bool resume, overwrite;
  };
  using Warn = std::function<void(const std::string&)>;

  // Immediately rejects a file that cannot be written, or that is from another run.
  CheckpointFile(Options options, RunIdentity identity, Warn warn);

  Checkpoint& checkpoint() { return checkpoint_; }
  bool was_resumed() const { return was_resumed_; }

  // Both stop the periodic saving. save_final returns the path if there is a file to resume.
  std::optional<std::string> save_final();
  void remove();

 private:
  std::map<std::string, Checkpoint::Values> load();
  void save();

  Options options_;
  RunIdentity identity_;
  Warn warn_;
  bool was_resumed_ = false, has_file_ = false;
  Checkpoint checkpoint_;
  std::jthread saver_;
};

}  // namespace skytape
