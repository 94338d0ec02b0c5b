#pragma once

#include <string>

#include "mapmaking/rings/rings.h"

namespace skytape {

// SRoll's raw ring files or the Planck archive's ring images, named by a JSON file. They are read
// a ring at a time, and only slots with hits are kept.
Rings read_planck_files(const std::string& json_path);

}  // namespace skytape
