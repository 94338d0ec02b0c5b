#pragma once

#include <vector>

#include "autograd/tensor.h"
#include "massmap/simulation/halo_functors.h"
#include "massmap/simulation/halo_model.h"

namespace skytape {

// The classes of a halo model whose haloes are drawn individually, at one pixel size.
struct HaloTable {
  HaloTable(const HaloModel& model, double pixel_arcmin, double concentration_factor);

  std::vector<HaloKind> kinds;  // the strongest first
  std::vector<double> counts_per_pixel;
  double unresolved_variance = 0;  // of κ in a pixel, from unresolved haloes
};

struct HaloDraw {
  const HaloTable* table;
  Random random;
};

// The convergence of haloes and their satellites on periodic maps, placed in proportion to
// `intensity`, which is [draws, height, width].
Tensor draw_haloes(const std::vector<HaloDraw>& draws, const Tensor& intensity);

}  // namespace skytape
