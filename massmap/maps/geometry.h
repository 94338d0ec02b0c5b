#pragma once

// The size of a flat map's pixels, and its WCS.

#include <optional>
#include <string>

#include "base/record.h"

namespace skytape {

class FitsReader;

struct Geometry {
  double pixel_arcmin = 0;
  Record wcs;  // empty for maps without sky coordinates
};

void require_pixel_size(double arcmin, const std::string& label);

// Reads the selected header. The pixel size is 0 if the header has none.
Geometry read_geometry(const FitsReader& file);
// The same for arrays of this size, with `given.pixel_arcmin` in the role of PIXSCALE.
Geometry complete_geometry(Geometry requested, Index height, Index width,
                           const std::string& source);
Record make_geometry_keywords(const Geometry& geometry);

// A requested pixel size is the default if the file has none, and must otherwise match the file's.
Geometry resolve_geometry(Geometry geometry, std::optional<double> requested,
                          const std::string& source);

}  // namespace skytape
