#pragma once

#include "io/hdf5/hdf5_reader.h"
#include "mapmaking/tod/observation.h"

namespace skytape {

bool is_toast_file(const Hdf5Reader& file);

// A file of TOAST's SaveHDF5. The signal is the sum of these fields of `detdata`, or `signal`.
Observation open_toast_file(const Hdf5Reader& file, std::vector<std::string> components);

}  // namespace skytape
