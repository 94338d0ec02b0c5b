#include "commands/framework/job.h"

#include <omp.h>

#include <ranges>

#include "base/interruption.h"
#include "commands/framework/checkpoint_file.h"
#include "commands/framework/input_files.h"
#include "io/json.h"
#include "ops/open_device.h"

namespace skytape {

Job::Job(const Command& command) : command_(command.program + " " + command.name) {
  action_ = command.declare(*this);
  declare_common_options();
}

Job::~Job() = default;

void Job::declare_common_options() {
  options_.add("--seed", "N", seed_, "Seed of all random numbers");
  const Index deciding_count = std::ssize(options_.items());
  const bool is_report = output_kind_ == OutputKind::kReport;
  options_
      .add("--output", output_kind_ == OutputKind::kPlot ? "FILE.png" : "FILE", output_path_,
           is_report ? "Also save the report as JSON" : "The file to write")
      .mark_required(!is_report);
  options_.add_flag("--overwrite", overwrite_, "Replace outputs that exist");
  if (output_kind_ != OutputKind::kPlot) {
    options_.add("--plot", "FILE.png", plot_path_, "Also plot the result");
  }
  if (has_checkpoints_) {
    options_.add_flag("--resume", resume_, "Continue from the checkpoint, if there is one");
    options_.add("--checkpoint", "FILE", checkpoint_path_,
                 "The file that saves an unfinished run; OUTPUT.checkpoint by default");
    options_.add("--checkpoint-seconds", "X", checkpoint_seconds_, "Time between checkpoints");
  }
  options_.add("--device", "cpu|cuda[:N]|auto", device_, "Where to compute");
  options_.add("--threads", "N", thread_count_, "CPU threads of each rank; all cores by default");
  options_.add("--config", "FILE.json", config_path_,
               "Options from a file; options given directly take precedence");
  options_.add_flag("--json", prints_json_, "Print a summary as JSON on standard output");
  options_.add_flag("--quiet", is_quiet_, "Print no progress and no summary");
  for (Option& option : options_.items() | std::views::drop(deciding_count)) {
    option.affects_result = false;
  }
}

// Bad input or a diverging fit leaves no new checkpoint, since a corrected run could not use it.
Record Job::run(const ProcessTopology& topology, Logger logger) {
  logger_ = std::move(logger);
  // A GPU must be released by the thread that selected it.
  const auto release = [](Job* job) { job->context_.reset(); };
  const std::unique_ptr<Job, decltype(release)> context_guard(this, release);
  try {
    start(topology);
    return finish(context_ ? action_() : Record());
  } catch (const WriteError& error) {
    save_checkpoint();
    const auto output = std::ranges::find(outputs_, error.path, &OutputFile::staging_path);
    throw WriteError(output != outputs_.end() ? output->path() : error.path, error.cause);
  } catch (const std::bad_alloc&) {
    save_checkpoint();
    throw;
  } catch (const Interrupted&) {
    save_checkpoint();
    throw;
  }
}

void Job::start(const ProcessTopology& topology) {
  constexpr Index kMaxThreads = 1024;
  if (!config_path_.empty()) options_.read_config(config_path_);
  options_.validate();
  if (const auto threads = thread_count_ ? thread_count_ : topology.thread_count) {
    require(*threads >= 1 && *threads <= kMaxThreads, "`threads` must be from 1 to {}, not {}",
            kMaxThreads, *threads);
    omp_set_num_threads(static_cast<int>(*threads));
  }
  RunIdentity identity(command_, options_);
  identity.require_same_on(topology.ranks);

  const std::scoped_lock lock(output_mutex_);
  ranks_ = topology.ranks;
  if (!is_output_rank()) logger_ = {};
  if (is_quiet_) logger_ = {.warn = logger_.warn};
  if (!is_output_rank() && !has_checkpoints_) return;
  staged_output_ =
      output_kind_ == OutputKind::kPlot ? stage_plot(output_path_) : stage_output(output_path_);
  staged_plot_ = stage_plot(plot_path_);
  if (has_checkpoints_ && is_output_rank()) start_checkpoint(std::move(identity));
  context_ = std::make_unique<Context>(open_device(device_, topology.rank_on_node),
                                       has_checkpoints_ ? ranks_ : Ranks(),
                                       checkpoint_ ? &checkpoint_->checkpoint() : nullptr);
}

void Job::start_checkpoint(RunIdentity identity) {
  require(checkpoint_seconds_ > 0 && checkpoint_seconds_ <= 1e7,
          "`checkpoint_seconds` must be positive and at most 10^7, not {}", checkpoint_seconds_);
  if (checkpoint_path_.empty() && output_path_.empty()) {
    require(!resume_, "`resume` needs `checkpoint`");
    return;
  }
  const std::string path =
      checkpoint_path_.empty() ? output_path_ + ".checkpoint" : checkpoint_path_;
  require_not_input(options_, path);
  require(!std::ranges::contains(outputs_, OutputFile(path, true).destination(),
                                 &OutputFile::destination),
          "{}: is named for two outputs", path);
  checkpoint_ = std::make_unique<CheckpointFile>(
      CheckpointFile::Options{path, checkpoint_seconds_, resume_, overwrite_}, std::move(identity),
      logger_.warn);
  if (checkpoint_->was_resumed()) logger_.note(fmt::format("resuming from {}", path));
}

std::string Job::stage_output(const std::string& path) {
  if (!is_output_rank() || path.empty()) return path;
  require_not_input(options_, path);
  const std::scoped_lock lock(output_mutex_);
  const OutputFile& output = outputs_.emplace_back(path, overwrite_);
  require(std::ranges::count(outputs_, output.destination(), &OutputFile::destination) == 1,
          "{}: is named for two outputs", path);
  return output.staging_path();
}

std::string Job::stage_plot(const std::string& path) {
  require(path.empty() || to_lower_case(path).ends_with(".png"),
          "{}: pictures are PNG, so the name must end in .png", path);
  return stage_output(path);
}

// Omits most options that cannot change the result, so that a resumed run writes the same bytes.
Record Job::make_header() const {
  Record options;
  for (const Option& option : options_.items()) {
    const bool is_recorded =
        option.affects_result || option.name == "--threads" || option.name == "--device";
    const std::optional<Value> value = option.get_value();
    if (is_recorded && value && option.is_applicable()) {
      options.emplace_back(option.get_key(), *value);
    }
  }
  return {{"CREATOR", std::string("Skytape " SKYTAPE_VERSION)},
          {"COMMAND", command_},
          {"SEED", seed_},
          {"OPTIONS", to_json(options)}};
}

Record Job::finish(const Record& summary) {
  ranks_.all_reduce_sum(0.0);  // no output appears unless every rank has succeeded
  if (!is_output_rank()) return {};
  const bool is_report = output_kind_ == OutputKind::kReport;
  if (is_report && !output_path_.empty()) write_file(staged_output_, to_json(summary) + "\n");
  const std::scoped_lock lock(output_mutex_);
  for (OutputFile& output : outputs_) output.flush();
  for (OutputFile& output : outputs_) output.commit();
  if (checkpoint_) checkpoint_->remove();
  is_done_ = true;
  if (is_report) return summary;
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_time_;
  Record report = (output_path_.empty() ? Record() : Record{{"output", output_path_}}) + summary;
  if (ranks_.size() > 1) report.emplace_back("ranks", ranks_.size());
  report.emplace_back("device", context_->device().name());
  if (const auto counts = context_->device().get_transfer_counts()) {
    report = report + Record{{"device_sync_count", counts->sync_count},
                             {"host_to_device_bytes", counts->host_to_device_bytes},
                             {"device_to_host_bytes", counts->device_to_host_bytes}};
  }
  return report + Record{{"seconds", elapsed.count()}};
}

void Job::save_checkpoint() {
  const std::scoped_lock lock(output_mutex_);
  if (!checkpoint_ || is_done_) return;
  if (const auto path = checkpoint_->save_final()) {
    logger_.note(fmt::format("{} holds the progress so far; pass `resume` to continue", *path));
  }
}

bool Job::is_finishing() {
  const std::scoped_lock lock(output_mutex_);
  return is_done_ || (checkpoint_ && checkpoint_->checkpoint().is_closed());
}

void Job::abort_run() {
  output_mutex_.lock();  // never unlocked, so that no output appears
  // A launcher ends all ranks as soon as one ends, and rank 0 needs time to save.
  if (!is_output_rank()) std::this_thread::sleep_for(std::chrono::seconds(10));
  save_checkpoint();
  for (const OutputFile& output : outputs_) output.discard();
}

}  // namespace skytape
