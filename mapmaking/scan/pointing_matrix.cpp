#include "mapmaking/scan/pointing_matrix.h"

#include "ops/segments/segment_functors.h"

namespace skytape {

void PointingMatrix::add_sky(float factor, const float* sky, const Samples& signal) const {
  if (stokes_count() == 1) {
    chunk_.for_each_observation(
        AddScaledSamples{factor, chunk_.broadcast(sky).data(), signal.data()});
  } else {
    reduce_segments(chunk_.context, chunk_.pixels,
                    AddStokesSky{get_weights(), factor, sky, signal.data()});
  }
}

Array<float> PointingMatrix::bin_map(const Samples& signal) const {
  const auto sky = allocate_reusable<float>(chunk_.context, stokes_count() * chunk_.pixel_count());
  if (stokes_count() == 1) {
    chunk_.get_pixel_mean().apply(signal, sky);
  } else {
    reduce_segments(
        chunk_.context, chunk_.pixels,
        BinStokes{chunk_.pixels, get_weights(), chunk_.solver, signal.data(), sky.data()});
  }
  return sky;
}

}  // namespace skytape
