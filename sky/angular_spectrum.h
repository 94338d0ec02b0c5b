#pragma once

#include <optional>
#include <vector>

#include "sky/sky_map.h"

namespace skytape {

struct AngularSpectrum {
  std::vector<double> power;  // of the masked map, from ℓ = 0
  double sky_fraction;        // the mean of the mask's square
  // Only for a polarised map. Q and U may have fewer observed pixels than I.
  std::vector<double> ee, bb, te;
  double polarised_sky_fraction = 0;

  // As text, with the header in comments.
  void write(const std::string& path, const Record& header) const;
};

// Equivalent to healpy's anafast of `map` times `mask`, with UNSEEN pixels set to zero.
AngularSpectrum compute_angular_spectrum(const SkyMap& map, const std::optional<SkyMap>& mask,
                                         std::optional<Index> lmax, bool remove_mean);

}  // namespace skytape
