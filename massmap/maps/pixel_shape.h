#pragma once

#include <optional>
#include <string>

#include "base/record.h"

namespace skytape {

// The pixel size on the sky, in arcminutes, that a WCS gives a map of this size, or std::nullopt if
// it states no scale. Throws InputError unless the pixels are squares of one size across the map.
std::optional<double> measure_pixel_arcmin(const Record& wcs, Index height, Index width,
                                           const std::string& path);

// Whether the axes are celestial coordinates with a projection.
bool is_celestial_wcs(const Record& wcs);

}  // namespace skytape
