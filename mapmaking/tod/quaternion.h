#pragma once

#include <vec3.h>

#include <cmath>
#include <span>

namespace skytape {

// An active rotation, stored as TOAST and litebird_sim do. For an attitude, the rotated z axis is
// the line of sight, and the rotated x axis is the direction of polarisation sensitivity.
struct Quaternion {
  double x = 0, y = 0, z = 0, w = 1;

  static Quaternion from_rotation(const vec3& unit_axis, double angle) {
    const vec3 v = unit_axis * std::sin(angle / 2);
    return {v.x, v.y, v.z, std::cos(angle / 2)};
  }

  // `psi` is from South towards East.
  static Quaternion from_angles(double theta, double phi, double psi) {
    const double sine = std::sin(theta / 2);
    const double cosine = std::cos(theta / 2);
    return {-sine * std::sin((phi - psi) / 2), sine * std::cos((phi - psi) / 2),
            cosine * std::sin((phi + psi) / 2), cosine * std::cos((phi + psi) / 2)};
  }

  Quaternion operator*(const Quaternion& b) const {
    return {w * b.x + x * b.w + y * b.z - z * b.y, w * b.y - x * b.z + y * b.w + z * b.x,
            w * b.z + x * b.y - y * b.x + z * b.w, w * b.w - x * b.x - y * b.y - z * b.z};
  }

  Quaternion invert() const { return {-x, -y, -z, w}; }

  vec3 rotate(const vec3& v) const {
    const Quaternion rotated = *this * Quaternion{v.x, v.y, v.z, 0} * invert();
    return {rotated.x, rotated.y, rotated.z};
  }

  bool is_unit() const { return std::abs(x * x + y * y + z * z + w * w - 1) < 1e-3; }

  // The axis times the angle, which is at most π.
  vec3 compute_rotation_vector() const {
    const vec3 v(x, y, z);
    const double sine = v.Length();
    return sine > 0 ? v * (std::copysign(2.0, w) * std::atan2(sine, std::abs(w)) / sine) : v;
  }
};

inline std::span<double> view_components(std::span<Quaternion> quaternions) {
  return {reinterpret_cast<double*>(quaternions.data()), 4 * quaternions.size()};
}

}  // namespace skytape
