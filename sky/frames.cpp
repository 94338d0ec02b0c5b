#include "sky/frames.h"

#include "io/angle_unit.h"

namespace skytape {
namespace {

rotmatrix make_rotation_about(const vec3& axis, double degrees) {
  rotmatrix rotation;
  rotation.Make_Axis_Rotation_Transform(axis, degrees * kRadiansPerDegree);
  return rotation;
}

// The Galactic frame is defined by its pole, and by the longitude of the celestial pole.
rotmatrix make_rotation_to_equatorial(const std::string& frame) {
  constexpr double kObliquity = 23.4392911;
  constexpr double kPoleRa = 192.85948;
  constexpr double kPoleDec = 27.12825;
  constexpr double kCelestialPoleLongitude = 122.93192;
  if (frame != "G") return make_rotation_about({1, 0, 0}, frame == "C" ? 0 : kObliquity);
  return make_rotation_about({0, 0, 1}, kPoleRa) * make_rotation_about({0, 1, 0}, 90 - kPoleDec) *
         make_rotation_about({0, 0, 1}, 180 - kCelestialPoleLongitude);
}

}  // namespace

rotmatrix make_frame_rotation(const std::string& from, const std::string& to) {
  if (from == to) return make_rotation_about({1, 0, 0}, 0);
  rotmatrix from_equatorial = make_rotation_to_equatorial(to);
  from_equatorial.Transpose();
  return from_equatorial * make_rotation_to_equatorial(from);
}

}  // namespace skytape
