#pragma once

#include <chrono>
#include <mutex>

#include "autograd/execution.h"
#include "commands/framework/command.h"
#include "commands/framework/options.h"
#include "io/plot/plot.h"
#include "io/system/files.h"

namespace skytape {

class CheckpointFile;
class RunIdentity;

// What --output names. A report goes to standard output, so it needs no file.
enum class OutputKind { kFile, kPlot, kReport };

// This process's position among those that run a job together.
struct ProcessTopology {
  Ranks ranks;
  Index rank_on_node = 0;
  std::optional<Index> thread_count;  // its fraction of the node's cores
};

// One run of a command: the common options, the device, the output files and the checkpoint.
class Job {
 public:
  explicit Job(const Command& command);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  // For a front end.

  Options& options() { return options_; }
  OutputKind output_kind() const { return output_kind_; }
  bool prints_json() const { return prints_json_; }
  bool is_quiet() const { return is_quiet_; }

  // Checks the options and the outputs, runs the command, and returns rank 0's summary.
  Record run(const ProcessTopology& topology, Logger logger);

  // If --output was not given: the Result that the command saved, with the whole header as
  // keywords.
  std::any& result() { return result_; }

  // For another thread, which is about to end the process.
  bool is_finishing();
  void abort_run();

  // For a command, while it declares its options.

  void set_output_kind(OutputKind kind) { output_kind_ = kind; }
  void enable_checkpoints() { has_checkpoints_ = true; }  // and distribution over ranks

  // For its action.

  Execution get_execution() { return {*context_, Random(seed_), logger_}; }

  // Only this rank writes. All outputs are staged, and renamed together after the action.
  bool is_output_rank() const { return ranks_.is_root(); }
  const std::string& output_path() const { return output_path_; }
  const std::string& staged_output() const { return staged_output_; }
  std::string stage_output(const std::string& path);  // empty for an empty path
  std::string stage_plot(const std::string& path);

  // Writes the result to --output, or keeps it for the front end. Returns its summary.
  template <class T>
  Record save(Result<T> result) {
    if (!is_output_rank()) return {};
    result.keywords = make_header() + result.keywords;
    const Record summary = result.summary;
    if constexpr (requires { result.value.write(output_path_, summary); }) {
      if (!output_path_.empty()) result.value.write(staged_output_, result.keywords);
    }
    if (output_path_.empty()) result_ = std::move(result);
    return summary;
  }

  // Calls make_plot() only if --plot was given.
  void save_plot(const auto& make_plot) const {
    if (!staged_plot_.empty() && is_output_rank()) write_png(staged_plot_, make_plot());
  }

  // The version, command, options and seed, as FITS keywords.
  Record make_header() const;

 private:
  void declare_common_options();
  void start(const ProcessTopology& topology);
  void start_checkpoint(RunIdentity identity);
  void save_checkpoint();
  Record finish(const Record& summary);

  std::string command_;
  Options options_;
  OutputKind output_kind_ = OutputKind::kFile;
  bool has_checkpoints_ = false;
  Action action_;

  std::string output_path_, plot_path_, config_path_, checkpoint_path_;
  std::string device_ = "cpu";
  std::optional<Index> thread_count_;
  Index seed_ = 0;
  double checkpoint_seconds_ = 60;
  bool overwrite_ = false, prints_json_ = false, is_quiet_ = false, resume_ = false;

  Ranks ranks_;
  Logger logger_;
  std::recursive_mutex output_mutex_;  // guards the outputs and the checkpoint against abort_run
  std::deque<OutputFile> outputs_;
  std::string staged_output_, staged_plot_;
  std::any result_;
  std::unique_ptr<CheckpointFile> checkpoint_;
  std::unique_ptr<Context> context_;
  bool is_done_ = false;
  std::chrono::steady_clock::time_point start_time_ = std::chrono::steady_clock::now();
};

}  // namespace skytape
