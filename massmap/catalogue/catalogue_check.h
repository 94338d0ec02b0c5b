#pragma once

// The input check of a galaxy catalogue. The check functions throw InputError.

#include "massmap/catalogue/galaxy_sample.h"

namespace skytape {

// Rejects assumed degrees where the field's shape and density indicate another unit.
void check_angle_units(const Catalogue& catalogue, const GalaxySample& sample, Index galaxy_count);

// Rejects, by its row, a weight far beyond the tail of the others.
void check_weights(Catalogue& catalogue, const GalaxySample& sample, double max_weight);

// Rejects copies of galaxies, which would be counted as independent measurements. `shape_noise` is
// the rms of a component about the local mean, and `density` is per square arcminute.
void check_repeated_galaxies(const Catalogue& catalogue, const GalaxySample& sample,
                             double shape_noise, double density);

// A galaxy is an outlier if |γ|² min(1, weight / typical_weight) exceeds max_shear².
struct OutlierLimit {
  double max_shear = HUGE_VAL;
  double typical_weight = 1;
};
OutlierLimit compute_outlier_limit(const GalaxySample& sample);

}  // namespace skytape
