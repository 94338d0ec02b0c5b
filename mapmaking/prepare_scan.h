#pragma once

#include "mapmaking/make_map.h"

namespace skytape {

// Sorts and checks the detectors' observations for a method. For kAuto and kDecoder, it also drops
// glitches and removes the sky's structure inside pixels.
struct PreparedScan {
  Scan scan;
  Record details;
};
PreparedScan prepare_scan(Context& context, std::vector<Rings> detectors,
                          const std::function<std::optional<SkyMap>()>& read_mask,
                          const SkyMapOptions& options, const Progress& progress = no_progress);

}  // namespace skytape
