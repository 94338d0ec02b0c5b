#pragma once

#include <array>
#include <optional>

#include "massmap/catalogue/catalogue.h"
#include "massmap/maps/lensing_maps.h"

namespace skytape {

struct BinOptions {
  std::optional<double> pixel_arcmin;
  std::optional<std::array<Index, 2>> size;     // x, y; all the galaxies if absent
  std::optional<std::array<double, 2>> centre;  // RA, Dec in degrees; the field's centre if absent
  CatalogueOptions catalogue;
};

struct BinnedCatalogue {
  ShearMaps shear;
  Record details;
  std::optional<std::array<bool, 2>> flips;  // of a catalogue: whether e1 and e2 were negated
};

// Weighted mean shear on a tangent plane, and its noise, after the checks of catalogue_check.h.
// Memory does not grow with rows.
BinnedCatalogue bin_catalogue(const TableInput& input, const BinOptions& options,
                              const Progress& progress = ignore_progress);

}  // namespace skytape
