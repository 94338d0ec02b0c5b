#pragma once

#include <string>

#include "massmap/linear/power_spectrum.h"
#include "massmap/maps/lensing_maps.h"

namespace skytape {

// Throws InputError if the shear variance of the first few maps contradicts a given spectrum. An
// ordinary cosmic spectrum is accepted for a null test, and for a cluster field without bounds.
void check_prior_spectrum(const ShearMaps& shear, const PowerSpectrum& spectrum,
                          const std::string& spectrum_path, bool with_bounds);

}  // namespace skytape
