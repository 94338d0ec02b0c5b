#pragma once

#include "io/hdf5/hdf5_reader.h"
#include "mapmaking/tod/observation.h"

namespace skytape {

bool is_litebird_file(const Hdf5Reader& file);

// A file of litebird_sim's write_observations. The signal is the sum of these datasets, or `tod`.
Observation open_litebird_file(const Hdf5Reader& file, std::vector<std::string> components);

}  // namespace skytape
