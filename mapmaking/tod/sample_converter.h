#pragma once

#include <healpix_base.h>

#include "mapmaking/tod/orbital_dipole.h"
#include "mapmaking/tod/spin.h"

namespace skytape {

// A range of one detector's samples in one observation.
struct SampleRange {
  const Observation* observation;
  const TodDetector* detector;
  const SpinTrack* track;
  Index first, count;
  Index stream_offset;  // of the observation's first sample in the detector's time stream
};

// Turns samples into rows of pixels and Stokes weights.
struct SampleConverter {
  Healpix_Base base;
  Quaternion frame;                     // from the observations' frame to the map's
  std::optional<OrbitalDipole> dipole;  // to subtract, in the map's frame

  // Overwrites the batch. Thread-safe.
  void convert(std::span<const SampleRange> ranges, RingBatch& batch) const;
};

}  // namespace skytape
