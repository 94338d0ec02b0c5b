#pragma once

#include <array>
#include <cmath>
#include <complex>
#include <numbers>

#include "base/portable.h"

namespace skytape {

using Vector = std::array<double, 3>;

inline double dot(const Vector& a, const Vector& b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}

// Omits std::complex's handling of infinities, which costs a branch per product.
inline std::complex<double> multiply_complex(std::complex<double> a, std::complex<double> b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

// cos + i sin to 1e-14, for angles within a few periods. Unlike std::polar, it can be vectorised.
inline std::complex<double> phasor(double angle) {
  constexpr double kTwoPi = 2 * std::numbers::pi;
  constexpr double kRoundingBias = 0x1.8p52;  // adding this rounds to an integer
  const double period_count = (angle * (1 / kTwoPi) + kRoundingBias) - kRoundingBias;
  const double quarter_angle = (angle - period_count * kTwoPi) / 4;
  double cosine = 1;
  double sine = 1;
#pragma GCC unroll 8
  for (int n = 16; n > 0; n -= 2) {  // Taylor series, by Horner's rule
    cosine = 1 - square(quarter_angle) * (1.0 / (n * (n - 1))) * cosine;
    sine = 1 - square(quarter_angle) * (1.0 / (n * (n + 1))) * sine;
  }
  const std::complex<double> half_phasor =
      multiply_complex({cosine, sine * quarter_angle}, {cosine, sine * quarter_angle});
  return multiply_complex(half_phasor, half_phasor);
}

// A point on the sky with its directions west and north.
struct SkyFrame {
  SkyFrame(double ra, double dec) : SkyFrame(phasor(ra), phasor(dec)) {}
  SkyFrame(std::complex<double> ra, std::complex<double> dec)
      : west{ra.imag(), -ra.real(), 0},
        north{-dec.imag() * ra.real(), -dec.imag() * ra.imag(), dec.real()},
        radial{dec.real() * ra.real(), dec.real() * ra.imag(), dec.imag()} {}

  // RA and Dec.
  static std::array<double, 2> compute_angles(const Vector& v) {
    return {std::atan2(v[1], v[0]), std::atan2(v[2], std::hypot(v[0], v[1]))};
  }
  static SkyFrame from_direction(const Vector& v) {
    const auto [ra, dec] = compute_angles(v);
    return {ra, dec};
  }

  // The gnomonic (TAN) projection about this point, with x to the west and y to the north.
  std::complex<double> project(const Vector& v) const {
    return std::complex(dot(v, west), dot(v, north)) * (1 / dot(v, radial));
  }

  Vector west, north, radial;
};

// An optimised SkyFrame::project for a galaxy, with the rotation of its shear.
struct PlanePoint {
  // The point's RA minus the centre's, its Dec and the centre's Dec, each as a phasor.
  PlanePoint(std::complex<double> ra_offset, std::complex<double> dec, std::complex<double> centre)
      : cosine(centre.imag() * dec.imag() + centre.real() * dec.real() * ra_offset.real()) {
    const double inverse = 1 / (cosine * (1 + cosine));
    position =
        (1 + cosine) * inverse *
        std::complex(-dec.real() * ra_offset.imag(),
                     centre.real() * dec.imag() - centre.imag() * dec.real() * ra_offset.real());
    // The west vector, parallel-transported to the centre. It has no singularity there.
    const std::complex west = cosine * inverse *
                              std::complex(centre.real() * dec.real() +
                                               (1 + centre.imag() * dec.imag()) * ra_offset.real(),
                                           -(centre.imag() + dec.imag()) * ra_offset.imag());
    shear_rotation = multiply_complex(west, west);
  }

  double cosine;  // of the distance from the centre
  std::complex<double> position;
  std::complex<double> shear_rotation;  // from the sky frame to the plane's
};

}  // namespace skytape
