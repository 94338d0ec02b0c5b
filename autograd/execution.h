#pragma once

#include <functional>
#include <string>

#include "autograd/context.h"
#include "base/progress.h"
#include "base/random.h"
#include "base/record.h"

namespace skytape {

// Callbacks for progress, notes and warnings. Any thread may call them.
struct Logger {
  std::function<Progress()> make_progress = [] { return ignore_progress; };
  std::function<void(const std::string&)> note = [](const std::string& /*text*/) {};
  std::function<void(const std::string&)> warn = note;
};

// The first argument of each API function: its device and ranks, its seed and its logger.
struct Execution {
  Context& context;
  Random random{0};
  Logger logger;
};

// What an API function returns. Under MPI, only rank 0's is complete.
template <class T>
struct Result {
  T value;
  Record summary;
  Record keywords;  // for the header of value.write(path, header)
};

inline void warn_unless_converged(const Execution& execution, bool converged) {
  if (!converged) execution.logger.warn("the fit stopped before it converged");
}

}  // namespace skytape
