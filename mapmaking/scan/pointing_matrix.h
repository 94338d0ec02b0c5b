#pragma once

#include "mapmaking/scan/lazy_signal.h"
#include "mapmaking/scan/pointing_functors.h"

namespace skytape {

// The matrix P that reads a sky at a chunk's observations, with one Stokes weight for each (I) or
// three (I, Q, U). A sky has the shape [pixel, Stokes component], from the chunk's first pixel.
class PointingMatrix {
 public:
  explicit PointingMatrix(const PixelChunk& chunk) : chunk_(chunk) {}

  Index stokes_count() const { return chunk_.q_weight != nullptr ? 3 : 1; }
  StokesWeights get_weights() const { return {chunk_.weight, chunk_.q_weight, chunk_.u_weight}; }

  // signal += factor · P sky
  void add_sky(float factor, const float* sky, const Samples& signal) const;

  // (PᵀWP)⁻¹ PᵀW signal. A pixel that cannot be solved gets its weighted mean, and Q = U = 0.
  Array<float> bin_map(const Samples& signal) const;

  // Subtracts the best-fitting sky in place: the projection Z.
  void remove_sky(const Samples& signal) const { add_sky(-1, bin_map(signal).data(), signal); }

 private:
  const PixelChunk& chunk_;
};

}  // namespace skytape
