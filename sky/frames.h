#pragma once

#include <rotmatrix.h>

#include <cmath>
#include <string>

namespace skytape {

// The rotation between two frames at J2000, each "G", "E" or "C". An unknown frame is ecliptic.
rotmatrix make_frame_rotation(const std::string& from, const std::string& to);

// The angle of `orientation` at the unit vector `direction`, from South towards East.
inline double compute_position_angle(const vec3& direction, const vec3& orientation) {
  return std::atan2(crossprod(direction, orientation).z,
                    direction.z * dotprod(direction, orientation) - orientation.z);
}

}  // namespace skytape
