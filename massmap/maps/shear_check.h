#pragma once

// The input check of shear maps, for values that no survey could have produced.

#include "massmap/maps/lensing_maps.h"

namespace skytape {

// Masks the pixels whose SIGMA is so large that it can only mean "unobserved". Returns their count.
Index mask_placeholder_noise(ShearMaps& shear);

// Throws InputError for a SIGMA far below those around it, which would dominate a fit.
void check_noise_outliers(const ShearMaps& shear);

// Throws InputError for a shear that neither its noise nor its neighbours' signal explains.
void check_shear_outliers(const ShearMaps& shear);

}  // namespace skytape
