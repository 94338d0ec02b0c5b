#pragma once

#include <functional>
#include <span>
#include <string>

#include "io/hdf5/hdf5_reader.h"
#include "massmap/maps/lensing_maps.h"

namespace skytape {

// The convergence maps in one array, or in one open FITS, HDF5 or npy file.
struct KappaFile {
  std::string source;  // for messages
  Index count = 0, height = 0, width = 0;
  bool stacked = false;
  Geometry geometry;  // with a pixel size of 0 if the file states none
  std::function<void(Index map, std::span<float> kappa)> read;

  // Rejects placeholders such as -99, and NaN unless `allow_nan`.
  void read_checked(Index map, std::span<float> kappa, bool allow_nan = false) const;
};

// Within the group or dataset `selector`, the only array, or else every array named kappa.
std::vector<Hdf5Reader::Dataset> find_kappa_arrays(const Hdf5Reader& reader,
                                                   const std::string& selector);

// If no file has that exact name, FILE:NAME selects a FITS image, or an HDF5 group or dataset.
KappaFile open_kappa_file(const KappaInput& input);

}  // namespace skytape
