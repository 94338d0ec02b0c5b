#pragma once

#include "io/plot/plot.h"
#include "massmap/maps/geometry.h"

namespace skytape {

// The first map, blank where `sigma` is zero.
MapPlot plot_field(std::string title, std::string quantity, const Cube& maps,
                   const Geometry& geometry, const Cube* sigma = nullptr);

// Centred on zero in arcminutes, or in pixels if `pixel_arcmin` is 0.
Axis make_field_axis(const char* name, Index pixel_count, double pixel_arcmin);

}  // namespace skytape
