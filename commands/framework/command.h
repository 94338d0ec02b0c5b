#pragma once

#include <functional>
#include <string>

#include "base/record.h"

namespace skytape {

class Job;

// Runs a command once its options are set, and returns its summary.
using Action = std::function<Record()>;

struct Command {
  std::string program, name, description, example;
  Action (*declare)(Job& job);  // adds the command's options to the job
};

}  // namespace skytape
