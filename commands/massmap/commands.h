#pragma once

#include "commands/framework/job.h"
#include "massmap/api.h"

namespace skytape {

std::vector<Command> list_massmap_commands();

// The input of massmap.
using ShearOrCatalogue = std::variant<ShearArrays, ArrayColumns>;

}  // namespace skytape
