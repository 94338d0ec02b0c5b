#pragma once

#include "massmap/catalogue/catalogue.h"
#include "massmap/catalogue/footprint.h"

namespace skytape {

// Statistics of a catalogue's usable galaxies, from one pass.
struct CatalogueOverview {
  Index galaxy_count = 0, dropped_row_count = 0;
  Footprint footprint;
  CorrectionSums sums;  // if the corrections need them
};

// Throws InputError for a catalogue without usable galaxies.
CatalogueOverview compute_overview(Catalogue& catalogue, bool will_reread);

}  // namespace skytape
