#pragma once

#include <vector>

#include "commands/framework/command.h"

namespace skytape {

std::string get_version();

// Of all three programs.
std::vector<Command> list_commands();

}  // namespace skytape
