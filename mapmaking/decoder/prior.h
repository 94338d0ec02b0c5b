#pragma once

// A correction that is constant in each pixel is in the null space of the crossing loss. A Gaussian
// prior constrains those modes, with a strength set by the residual's signal-to-noise ratio.

#include "mapmaking/decoder/cell_grid.h"
#include "ops/solvers/quadratic.h"
#include "ops/solvers/smoothness_functors.h"

namespace skytape {

// The penalty on a squared ring offset.
float compute_offset_penalty(const Scan& scan, const LazySignal& data);

// Side lobes change slowly from ring to ring, so signal is the component that neighbouring rings
// predict. The remainder is noise, even if it is smooth along each ring, as drifts are.
struct ResidualStructure {
  double noise;                // the variance of a unit weight within sectors of rings
  double drift;                // the excess variance of quarters of rings, also for a unit weight
  double signal;               // the signal's variance
  bool is_coherent;            // whether the signal is significant
  double sector_variance;      // between sectors of rings, whether coherent or not
  bool has_few_rings = false;  // if so, coherence cannot be tested and is assumed
};
ResidualStructure analyse_residual(const Scan& scan, const LazySignal& destriped);

// The penalties on a grid's roughness, estimated from the destriped residual.
struct GridPriors {
  Smoothness stationary;             // of side lobes, with drifts counted as noise
  std::vector<Smoothness> separate;  // for solve_grids: of side lobes, and of drifts if any
};

// With `prefers_gaussian`, `separate` is empty unless the scan has drifts or a sub-pixel term.
GridPriors estimate_grid_priors(const Scan& scan, const LazySignal& destriped, const CellGrid& grid,
                                float ring_penalty, bool prefers_gaussian);

// The [priors, rows, columns] grids whose sum minimises `loss` under those priors. Side lobes have
// narrow peaks, half of which a Gaussian prior would assign to the crossing rings with the opposite
// sign. So the first prior is lowered where the solution is rough, and the solve is repeated.
Tensor solve_grids(const Scan& scan, const Quadratic& loss, const std::vector<Smoothness>& priors,
                   const Progress& progress);

}  // namespace skytape
