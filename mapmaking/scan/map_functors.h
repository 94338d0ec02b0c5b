#pragma once

// Functors that compute the pixels of an output map, in the units of the input.

#include <cstdint>

#include "mapmaking/scan/pointing_functors.h"

namespace skytape {

// What both kinds of map read of a chunk.
struct MapInputs {
  const std::int32_t* ring;
  const std::uint8_t* ring_mask;  // or null for all rings
  StokesWeights pointing;
  const float* difference;
  const float* correction;
  const double* mean;
  const Polarisation* polarisation;
  double signal_scale, weight_scale;

  SKYTAPE_PORTABLE double get_weight(Index i) const {
    return ring_mask == nullptr || ring_mask[ring[i]] != 0 ? pointing.weight[i] : 0;
  }
};

// A pixel that no selected ring sees has the weight zero.
struct MapEntry {
  double weight, correction, value;
};

struct ComputeMapEntries {
  using Entry = MapEntry;
  MapInputs inputs;
  Entry* entries;

  // The last sum is the selected rings' excess over the pixel's mean.
  SKYTAPE_PORTABLE Sums<3> operator()(Index /*pixel*/, Index i) const {
    const double w = inputs.get_weight(i);
    return {
        {w, w * inputs.correction[i], inputs.ring_mask == nullptr ? 0 : w * inputs.difference[i]}};
  }
  SKYTAPE_PORTABLE void finish(Index p, Sums<3> sums) const {
    const double scale = sums[0] > 0 ? inputs.signal_scale / sums[0] : 0;
    entries[p] = {inputs.weight_scale * sums[0], scale * sums[1],
                  inputs.mean[p] + scale * (sums[2] - sums[1])};
  }
};
SKYTAPE_KERNEL(ReduceSegments<ComputeMapEntries>);

struct StokesMapEntry : MapEntry {
  Polarisation polarisation;
  StokesSolver<double> solver;  // of the normal matrix divided by `weight`
  double reciprocal_condition, hit_count;
};

struct ComputeStokesMapEntries {
  using Entry = StokesMapEntry;
  MapInputs inputs;
  Entry* entries;

  // The normal matrix, the right-hand sides of the correction and the differences, and the hits.
  SKYTAPE_PORTABLE Sums<13> operator()(Index /*pixel*/, Index i) const {
    const double w = inputs.get_weight(i);
    const Sums<12> terms =
        inputs.pointing.get_normal_terms(i, w, inputs.correction[i], inputs.difference[i]);
    Sums<13> result{};
    for (int k = 0; k < 12; ++k) result.values[k] = terms[k];
    result.values[12] = w > kDroppedWeight ? 1 : 0;
    return result;
  }
  SKYTAPE_PORTABLE void finish(Index p, Sums<13> sums) const {
    const double weight = sums[0];
    for (int k = 0; k < 12 && weight > 0; ++k) sums.values[k] /= weight;
    const auto matrix = StokesMatrix::from_sums(sums);
    const auto solver = matrix.make_solver<double>();
    const auto removed = solver.solve(StokesVector<double>{sums[6], sums[7], sums[8]});
    const auto excess = solver.solve(StokesVector<double>{sums[9], sums[10], sums[11]});
    const Polarisation stored = inputs.polarisation[p];
    // Where the selected rings cannot separate Q and U, I is the weighted mean of their signal.
    const double leakage = solver.is_solvable() ? 0 : matrix.iq * stored.q + matrix.iu * stored.u;
    const double scale = inputs.signal_scale;
    entries[p] = {
        {inputs.weight_scale * weight, scale * removed.i,
         inputs.mean[p] + leakage + scale * (excess.i - removed.i)},
        {stored.q + scale * (excess.q - removed.q), stored.u + scale * (excess.u - removed.u)},
        solver,
        matrix.compute_reciprocal_condition(),
        sums[12]};
  }
};
SKYTAPE_KERNEL(ReduceSegments<ComputeStokesMapEntries>);

}  // namespace skytape
