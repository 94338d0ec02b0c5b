#pragma once

#include <functional>
#include <string>

#include "commands/framework/job.h"

namespace skytape {

struct ExitStatus {
  int status = 0;
  std::string message;
};

// Thrown on the other ranks when one rank has failed.
struct RemoteRankError {};

// The ranks that a launcher started. MPI is loaded with dlopen, so a single process needs no MPI.
class MpiSession : public Transport {
 public:
  virtual const ProcessTopology& get_topology() const = 0;

  // Combines all ranks' statuses, and returns the one that this rank reports.
  virtual ExitStatus reduce_outcome(const ExitStatus& local) = 0;
};
extern "C" MpiSession* skytape_join_mpi();

// Writes to standard error. A failure is ignored, so that a full disk does not abort the job.
void print_diagnostic(const std::string& text);

// Runs `work` on the ranks that mpirun or srun started, or on this process only. All ranks return
// the status of the first that failed, and only that one prints its message. A help request is
// answered even where the ranks cannot be connected.
int run_on_ranks(const std::string& program, bool is_help_request,
                 const std::function<ExitStatus(const ProcessTopology&)>& work);

}  // namespace skytape
