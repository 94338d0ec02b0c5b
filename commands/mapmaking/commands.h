#pragma once

#include "commands/framework/command.h"
#include "mapmaking/rings/rings.h"

namespace skytape {

std::vector<Command> list_mapmaking_commands();

// What simulate-rings keeps for each detector if it has no output file.
struct DetectorObservations {
  Record keywords;
  std::string unit;
  RingBatch observations;
};

}  // namespace skytape
