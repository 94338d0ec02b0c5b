#pragma once

#include "mapmaking/tod/observation.h"

namespace skytape {

// The rotation of the scan during an observation. A ring is one turn, and its phase the fraction.
struct SpinTrack {
  Index step = 1;             // samples between knots
  std::vector<double> turns;  // at each knot, from 0; the last knot follows the last sample
  Index first_ring = 0;

  // Sets the rings and phases of consecutive samples.
  void interpolate(Index first, std::span<std::int32_t> rings, std::span<float> phases) const;
};

struct Spin {
  std::optional<double> period_seconds;  // absent if the scan has no spin
  std::vector<SpinTrack> tracks;         // for each observation, with consecutive ring numbers
};

// Derives the spin from the boresight's motion, with phase zero nearest the ecliptic's north pole.
// A given period counts the phase from the first sample instead. The observations are in time
// order.
Spin derive_spin(const std::vector<const Observation*>& observations,
                 std::optional<double> period_seconds);

}  // namespace skytape
