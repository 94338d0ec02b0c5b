#pragma once

#include "commands/framework/job.h"

namespace skytape {

// Blocks SIGINT and SIGTERM in this thread and in all threads that it starts later.
void block_signals();

// During its lifetime, those signals abort `job` cleanly before they terminate the process.
class StopOnSignal {
 public:
  explicit StopOnSignal(Job& job);
  StopOnSignal(const StopOnSignal&) = delete;
  StopOnSignal& operator=(const StopOnSignal&) = delete;
  ~StopOnSignal();
};

}  // namespace skytape
