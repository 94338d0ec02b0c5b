#pragma once

#include <optional>

#include "base/progress.h"
#include "base/random.h"
#include "io/cube.h"
#include "mapmaking/rings/rings.h"
#include "sky/sky_map.h"

namespace skytape {

struct RingSimulation {
  Index nside = 64;
  Index ring_count = 2048;
  std::optional<SkyMap> sky;      // a toy Galaxy if absent
  std::optional<Cube> sidelobes;  // a year of rows by a turn of columns; the toy Galaxy's if absent
  double sidelobe_rms = 1;
  double phase_shift_degrees = 0;
  double noise = 1;  // rms of one hit
  double offset_rms = 0;
  double gain_error = 0;           // rms, of each detector but the first
  double bandpass_error = 0;       // rms of their response to the sky but not to the dipole
  double dipole = 0;               // the amplitude of a dipole along the solar one
  std::optional<Index> sky_nside;  // samples the sky on this grid, not at the map's pixel centres
  std::optional<std::string> spin_axes;  // a file for SpinAxes; the side lobes' rows then span it
  Index spins_per_ring = 1;
  double knee = 0, alpha = 1;  // of 1/f^alpha noise, in cycles per spin
  double glitch_rate = 0;      // the fraction of observations
  Index jump_count = 0;        // of the zero level, at random times
  bool is_polarised = false;   // adds Q and U, which are zero for a `sky` without them
};

// A Planck-like scan of 2.4 years, in the sky map's frame or else the ecliptic one. The noise
// depends only on the seed, so a simulation without side lobes gives the best achievable map. Each
// further detector has an opening angle 0.1° larger and side lobes 10° later and 30% weaker.
// Polarised detectors are at 0°, 90°, 45° and 135° to the scan direction, in turn.
Rings simulate_rings(const RingSimulation& options, Index detector, Random random,
                     const Progress& progress = ignore_progress);

// Reads and checks an image for RingSimulation::sidelobes.
Cube read_sidelobes(const Input<ArrayView>& input);

}  // namespace skytape
