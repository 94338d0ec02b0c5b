#pragma once

#include "mapmaking/scan/local_sky.h"
#include "mapmaking/scan/scan.h"

namespace skytape {

// Identifies a row of the input.
struct Glitch {
  Index detector, ring_number;
  std::int32_t pixel;
  float phase;

  auto operator<=>(const Glitch&) const = default;
};

struct DroppedGlitches {
  std::vector<Glitch> glitches;  // of all ranks
  float max_difference;          // the maximum absolute difference among them
};

// Gives zero weight to the observations whose residual is an outlier in their ring sector, among
// pixels of similar contrast, and in their own pixel. Large glitches bias the fit behind
// `residual`, so one call drops only the largest; refit and repeat until none is found.
DroppedGlitches drop_glitches(Scan& scan, const LazySignal& residual,
                              const SharedSpan<LocalSky>& sky);

// Wraps the detectors' readers so that they skip the rows in `glitches`.
void exclude_glitches(std::vector<Glitch> glitches, std::vector<Rings>& detectors);

}  // namespace skytape
