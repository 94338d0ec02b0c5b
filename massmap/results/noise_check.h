#pragma once

#include <optional>
#include <string>

#include "autograd/context.h"
#include "massmap/maps/lensing_maps.h"

namespace skytape {

// Compares SIGMA with the differences between neighbouring pixels of the first map, which noise
// dominates. With bounds, throws InputError if SIGMA is too small or is a weight. Any other
// mismatch is returned as a warning, since the shear may be noiseless.
std::optional<std::string> check_noise(Context& context, const ShearMaps& shear, bool with_bounds);

}  // namespace skytape
