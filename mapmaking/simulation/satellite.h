#pragma once

// The simulated satellite's pointing, and a toy sky model.

#include <rotmatrix.h>

#include <string>
#include <vector>

#include "io/cube.h"
#include "mapmaking/rings/rings.h"

namespace skytape {

inline constexpr double kOpeningAngle = 85 * kDegree;  // between the spin axis and the beam

struct Angle {
  Angle(double radians) : cos(std::cos(radians)), sin(std::sin(radians)) {}
  double cos, sin;
};

// The satellite's attitude at one time.
class SpinFrame {
 public:
  SpinFrame(const vec3& ecliptic_axis, const rotmatrix& frame);

  // Phase zero is nearest the ecliptic's north pole.
  vec3 get_direction(Angle opening, Angle phase) const {
    return axis_ * opening.cos + (up_ * phase.cos + right_ * phase.sin) * opening.sin;
  }

 private:
  vec3 axis_, up_, right_;
};

// The spin axis as a function of time. By default it circles the anti-Sun direction twice a year at
// a radius of 7.5°, for 2.4 years.
class SpinAxes {
 public:
  SpinAxes() = default;

  // Reads rows of ring number, ecliptic longitude and latitude in degrees.
  explicit SpinAxes(const std::string& path);

  // In ecliptic coordinates, at a fraction of the mission from 0 to 1.
  vec3 get_axis(double fraction) const;

  // The number of periods of a side-lobe image in the mission: one a year by default, else one.
  double get_period_count() const { return rows_.empty() ? kDefaultYears : 1; }

 private:
  static constexpr double kDefaultYears = 2.4;
  struct Row {
    double ring;
    vec3 axis;
  };
  std::vector<Row> rows_;
};

// A disc and a bulge in Galactic coordinates, seen through a beam of this rms width.
double evaluate_toy_galaxy(const vec3& direction, double beam);

// The Galaxy through a narrow lobe near the spin axis and a broad one 15° from the beam.
Cube make_toy_sidelobes(const SpinAxes& axes);

}  // namespace skytape
