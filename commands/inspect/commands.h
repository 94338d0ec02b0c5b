#pragma once

#include "commands/framework/command.h"

namespace skytape {

std::vector<Command> list_inspection_commands();

}  // namespace skytape
