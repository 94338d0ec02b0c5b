#include "commands/commands.h"

#include "commands/inspect/commands.h"
#include "commands/mapmaking/commands.h"
#include "commands/massmap/commands.h"

namespace skytape {

std::string get_version() { return SKYTAPE_VERSION; }

std::vector<Command> list_commands() {
  std::vector<Command> commands = list_mapmaking_commands();
  commands.append_range(list_massmap_commands());
  commands.append_range(list_inspection_commands());
  return commands;
}

}  // namespace skytape
