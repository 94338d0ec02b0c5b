#pragma once

#include <functional>

#include "mapmaking/scan/scan_columns.h"
#include "ops/segments/segments.h"

namespace skytape {

// Consecutive pixels of a scan, and their observations.
struct PixelRange {
  Index first_pixel, last_pixel;
  Index first, last;

  Index size() const { return last - first; }
  Index pixel_count() const { return last_pixel - first_pixel; }
};

// One value for each observation of a chunk, in the scan's scale and in device memory.
using Samples = Array<float>;

// A range of pixels while it is processed. The CPU processes many cache-sized chunks, each with the
// context of its thread, and a GPU a few large ones. The pointers start at the first observation.
struct PixelChunk : PixelRange {
  PixelChunk(Context& chunk_context, const ScanColumns& scan, const PixelRange& range)
      : PixelRange(range),
        context(chunk_context),
        pixels{scan.offsets.data() + first_pixel, pixel_count(), first, size()},
        ring(scan.ring.data() + first),
        phase(scan.phase.data() + first),
        weight(scan.weight.data() + first),
        difference(scan.difference.data() + first),
        q_weight(get_optional_data(scan.q_weight, first)),
        u_weight(get_optional_data(scan.u_weight, first)),
        solver(get_optional_data(scan.solver, first_pixel)) {}

  Context& context;
  Segments pixels;
  const std::int32_t* ring;
  const float* phase;
  const float* weight;
  const float* difference;
  const float* q_weight;  // these three are null in an unpolarised scan
  const float* u_weight;
  const StokesSolver<float>* solver;  // from the first pixel

  Samples allocate_samples() const { return allocate_reusable<float>(context, size()); }

  template <class Functor>
  void for_each_observation(const Functor& functor) const {
    for_each_sample(context, size(), functor);
  }

  SegmentMean get_pixel_mean() const { return {pixels, weight}; }

  // Gives each observation its pixel's value. `pixel_values` starts at the chunk's first pixel.
  Samples broadcast(const float* pixel_values) const;

  // Adds Σ w a b to a sum in device memory.
  void accumulate_dot(const Samples& a, const Samples& b, double* sum) const;
};

// One value for each observation of a scan. Storing a mission's would take gigabytes, so it is
// evaluated for one chunk at a time, on any thread. The caller may overwrite the result.
using LazySignal = std::function<Samples(const PixelChunk&)>;

LazySignal make_data_signal();  // the scan's differences
LazySignal make_constant_signal(float value);
LazySignal make_sky_signal(const SharedSpan<float>& sky);  // [pixel, Stokes component]
LazySignal operator+(const LazySignal& a, const LazySignal& b);
LazySignal operator-(const LazySignal& a, const LazySignal& b);
LazySignal operator*(float factor, const LazySignal& signal);

// The signal minus its best-fitting sky.
LazySignal remove_sky(const LazySignal& signal);

}  // namespace skytape
