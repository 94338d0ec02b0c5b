#pragma once

#include <string>

#include "io/plot/plot.h"

namespace skytape {

// A detector's weighted mean signal by phase and ring.
MapPlot plot_rings(const std::string& path, std::string title);

}  // namespace skytape
