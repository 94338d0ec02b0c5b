#pragma once

#include <string>
#include <vector>

#include "io/array_view.h"

namespace skytape {

struct Observation;

// One detector's samples in time order. Angles are in radians unless their unit is deg.
struct TimestreamArrays {
  ArrayView time;        // seconds, evenly spaced between gaps
  ArrayView theta, phi;  // colatitude and longitude
  ArrayView psi;  // the polarisation angle (COSMO), half-wave plate included; absent if unpolarised
  ArrayView signal;
  ArrayView flags;    // optional; non-zero drops a sample
  double weight = 1;  // the inverse white-noise variance of a sample
  double polarisation_efficiency = 1;
  std::string frame;  // G, E or C; empty if unknown
};

// An observation for each run of samples between gaps in `time`.
std::vector<Observation> open_timestream(const TimestreamArrays& arrays, const std::string& source);

}  // namespace skytape
