#pragma once

// The ranges of RA and Dec of a catalogue, for a field of any size.

#include "base/range.h"
#include "io/cube.h"
#include "massmap/catalogue/catalogue.h"

namespace skytape {

struct CatalogueExtent {
  double compute_area() const;  // in square arcminutes

  Index galaxy_count = 0, dropped_row_count = 0;
  Range ra, dec;  // in degrees; a field across RA 0 starts below 0
};

CatalogueExtent compute_extent(Catalogue& catalogue, bool will_reread);

// Galaxies per square arcminute in nearly square cells, with east to the left; NaN if none.
Cube compute_galaxy_density(Catalogue& catalogue, const CatalogueExtent& extent);

}  // namespace skytape
