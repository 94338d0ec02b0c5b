#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "massmap/maps/lensing_maps.h"

namespace skytape {

// Convergence maps of one shape and pixel size in FITS, HDF5 and npy files, read one at a time.
class KappaDataset {
 public:
  // `pixel_arcmin` is the default for files without a pixel size, and must match the others.
  KappaDataset(const std::vector<KappaInput>& inputs, std::optional<double> pixel_arcmin);

  const std::string& source() const;  // for messages
  Index count() const;
  Index height() const;
  Index width() const;
  double pixel_arcmin() const;

  // Thread-safe. Throws InputError for a map with non-finite values.
  void read(Index map, std::span<float> kappa) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace skytape
