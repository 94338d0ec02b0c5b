#pragma once

// Checks that reject inputs which a fit would turn into a wrong map without failing.

#include "mapmaking/scan/scan.h"
#include "mapmaking/templates/sidelobe_template.h"

namespace skytape {

// Throws InputError if a detector's sign or unit differs from that of the first detector.
void check_detector_consistency(const Scan& scan);

// Throws InputError if the template contains the sky, which the fit would remove from the map.
void check_template_excludes_sky(const Scan& scan, const SidelobeTemplate& lobes);

}  // namespace skytape
