#pragma once

// Computations that need HEALPix geometry, which is available only on the host. Results have one
// element for each of this rank's pixels.

#include "mapmaking/scan/local_sky.h"
#include "mapmaking/scan/scan.h"

namespace skytape {

// The cleaned map around each pixel, in the scan's scale and in device memory.
SharedSpan<LocalSky> compute_local_sky(const Scan& scan, const LazySignal& correction);

// Reads one value for each contrast bin at the chunk's observations.
Interpolation make_contrast_interpolation(const PixelChunk& chunk, const SharedSpan<LocalSky>& sky);

// A robust fit of the dipole, which down-weights the Galaxy. `map` and the result are in device
// memory.
SharedSpan<float> fit_dipole(const Scan& scan, const SharedSpan<float>& map);

}  // namespace skytape
