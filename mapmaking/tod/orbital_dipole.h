#pragma once

#include <vec3.h>

#include <optional>
#include <string>
#include <vector>

#include "mapmaking/rings/rings.h"

namespace skytape {

// The change of the CMB's temperature with the observer's barycentric velocity.
class OrbitalDipole {
 public:
  // Vectors are in `frame`, and the result is in units of `kelvin_scale` K.
  OrbitalDipole(const std::string& frame, double kelvin_scale);

  // `velocity` is in km/s.
  double evaluate(const vec3& velocity, const vec3& direction) const {
    return compute_temperature(solar_beta_ + velocity * (1 / kSpeedOfLight), direction) -
           compute_temperature(solar_beta_, direction);
  }

 private:
  static constexpr double kSpeedOfLight = 299792.458;

  // T / γ(1 − β·n) − T, to second order. The third is below 10 nK.
  double compute_temperature(const vec3& beta, const vec3& direction) const {
    const double radial = dotprod(beta, direction);
    return monopole_ * (radial + radial * radial - beta.SquaredLength() / 2);
  }

  vec3 solar_beta_;
  double monopole_;
};

// Consecutive samples of one detector, and the observer's mean velocity during them.
struct DipoleSegment {
  RingBatch samples;
  vec3 velocity;
};

struct DipoleAmplitude {
  double value, error;

  // Whether the amplitude is significant, and nearer to 1 than to 0 or 2.
  bool is_detected() const { return std::abs(value - 1) < 0.5 && value > 4 * error; }
};

// Fits the dipole's amplitude with a sky and an offset for each segment. Only the velocity's change
// between visits to a pixel constrains it; if there is none, the result is absent.
std::optional<DipoleAmplitude> fit_dipole_amplitude(const OrbitalDipole& dipole, Index nside,
                                                    const std::vector<DipoleSegment>& segments);

}  // namespace skytape
