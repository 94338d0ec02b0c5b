#include "cli/launcher.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>

namespace skytape {
namespace {

bool has_variable(const char* name) { return std::getenv(name) != nullptr; }

Index get_integer_variable(const char* name, Index fallback) {
  return has_variable(name) ? parse_number<Index>(std::getenv(name)).value_or(fallback) : fallback;
}

// `srun --pty bash` passes a whole step's variables to one shell. The tasks of an srun or of
// MPICH's mpirun inside that shell inherit SLURM_PTY_PORT, but not its controlling terminal.
bool is_in_interactive_step() {
  return has_variable("SLURM_PTY_PORT") && !has_variable("MPI_LOCALNRANKS") &&
         std::ifstream("/dev/tty").is_open();
}

// Whether this process can join the other tasks of its Slurm step.
bool is_slurm_task() {
  std::string parent_name;
  std::ifstream(fmt::format("/proc/{}/comm", getppid())) >> parent_name;
  return parent_name == "slurmstepd" ||
         std::ranges::any_of(std::array{"PMIX_RANK", "PMI_RANK", "PMI_CONTROL_PORT"}, has_variable);
}

struct LaunchEnvironment {
  Index process_count = 1;
  bool has_process_manager = true;
};

// SLURM_NTASKS is ignored: Slurm also sets it in a batch script, where a program is one process.
LaunchEnvironment read_launch_environment() {
  if (has_variable("SKYTAPE_MPI") && equals_ignore_case(std::getenv("SKYTAPE_MPI"), "off")) {
    return {};
  }
  if (has_variable("OMPI_COMM_WORLD_SIZE")) {
    return {get_integer_variable("OMPI_COMM_WORLD_SIZE", 1)};
  }
  if (is_in_interactive_step()) return {};
  if (has_variable("PMI_SIZE")) return {get_integer_variable("PMI_SIZE", 1)};
  const Index task_count = get_integer_variable("SLURM_STEP_NUM_TASKS", 1);
  if (task_count == 1 || is_slurm_task()) return {task_count};
  // Task 0 may be a user's shell, and runs without MPI. Other tasks would write the same outputs.
  return {get_integer_variable("SLURM_PROCID", 0) == 0 ? 1 : task_count, false};
}

int report_status(const std::string& program, const ExitStatus& exit_status) {
  if (!exit_status.message.empty()) {
    print_diagnostic(fmt::format("{}: {}\n", program, exit_status.message));
  }
  return exit_status.status;
}

}  // namespace

void print_diagnostic(const std::string& text) { std::fputs(text.c_str(), stderr); }

int run_on_ranks(const std::string& program, bool is_help_request,
                 const std::function<ExitStatus(const ProcessTopology&)>& work) {
  constexpr std::string_view kNotConnected = "MPI does not connect them (srun needs --mpi=pmix)";
  const LaunchEnvironment environment = read_launch_environment();
  const Index process_count = environment.process_count;
  if (process_count == 1) return report_status(program, work({}));
  const auto reject_launch = [&](std::string_view cause) {
    if (is_help_request) return report_status(program, work({}));
    return report_status(program, {2, fmt::format("was launched as {} processes, but {}; set "
                                                  "SKYTAPE_MPI=off to run them as independent jobs",
                                                  process_count, cause)});
  };
  if (!environment.has_process_manager) return reject_launch(kNotConnected);
  void* module = dlopen("libskytape-mpi.so", RTLD_NOW | RTLD_GLOBAL);
  if (module == nullptr) return reject_launch(fmt::format("lacks MPI ({})", dlerror()));
  const std::unique_ptr<MpiSession> mpi(
      reinterpret_cast<decltype(&skytape_join_mpi)>(dlsym(module, "skytape_join_mpi"))());
  if (mpi->get_topology().ranks.size() != process_count) return reject_launch(kNotConnected);
  return report_status(program, mpi->reduce_outcome(work(mpi->get_topology())));
}

}  // namespace skytape
