#include "mapmaking/scan/lazy_signal.h"

#include "autograd/functors.h"
#include "mapmaking/scan/pointing_matrix.h"
#include "mapmaking/scan/scan_functors.h"
#include "ops/segments/segment_functors.h"

namespace skytape {
namespace {

LazySignal add_scaled_signal(const LazySignal& a, float factor, const LazySignal& b) {
  return [=](const PixelChunk& chunk) {
    const Samples values = a(chunk);
    chunk.for_each_observation(AddScaledSamples{factor, b(chunk).data(), values.data()});
    return values;
  };
}

}  // namespace

Samples PixelChunk::broadcast(const float* pixel_values) const {
  const Samples values = allocate_samples();
  launch(context, BroadcastSegments{pixels, pixel_values, values.data()});
  return values;
}

void PixelChunk::accumulate_dot(const Samples& a, const Samples& b, double* sum) const {
  accumulate_rows(context, size(), WeightedProduct{weight, a.data(), b.data()}, sum);
}

LazySignal make_data_signal() {
  return [](const PixelChunk& chunk) {
    const Samples values = chunk.allocate_samples();
    chunk.for_each_observation(Scale{1, chunk.difference, values.data()});
    return values;
  };
}

LazySignal make_constant_signal(float value) {
  return [=](const PixelChunk& chunk) {
    const Samples values = chunk.allocate_samples();
    chunk.for_each_observation(Fill{value, values.data()});
    return values;
  };
}

LazySignal make_sky_signal(const SharedSpan<float>& sky) {
  return [=](const PixelChunk& chunk) {
    const PointingMatrix pointing(chunk);
    const Samples values = make_constant_signal(0)(chunk);
    pointing.add_sky(1, sky.data() + pointing.stokes_count() * chunk.first_pixel, values);
    return values;
  };
}

LazySignal operator+(const LazySignal& a, const LazySignal& b) {
  return add_scaled_signal(a, 1, b);
}

LazySignal operator-(const LazySignal& a, const LazySignal& b) {
  return add_scaled_signal(a, -1, b);
}

LazySignal operator*(float factor, const LazySignal& signal) {
  return [=](const PixelChunk& chunk) {
    const Samples values = signal(chunk);
    chunk.for_each_observation(Scale{factor, values.data(), values.data()});
    return values;
  };
}

LazySignal remove_sky(const LazySignal& signal) {
  return [=](const PixelChunk& chunk) {
    const Samples values = signal(chunk);
    PointingMatrix(chunk).remove_sky(values);
    return values;
  };
}

}  // namespace skytape
