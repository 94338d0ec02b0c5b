#pragma once

#include <array>
#include <string>

#include "massmap/linear/shear_field.h"

namespace skytape {

// One wrong sign of the ellipticity moves power from E into B. Two negate κ, which shows only in
// its skewness and its extremes.
struct SignCheck {
  double e_over_b;  // the ratio of the smoothed modes' variances
  double skewness;  // of the E mode
  std::string diagnosis;
  bool is_suspect;
  std::array<bool, 2> needs_flip;  // the components to negate, which completes the diagnosis
};

// Uses only the first few maps.
SignCheck check_signs(const ShearMaps& maps);

}  // namespace skytape
