#pragma once

// Functors for indexing a scan, selecting its rings and cleaning its sky.

#include <cstdint>

#include "mapmaking/scan/scan_columns.h"

namespace skytape {

struct WeightedProduct {
  const float* weight;
  const float* a;
  const float* b;
  SKYTAPE_PORTABLE double operator()(Index i) const {
    return static_cast<double>(weight[i]) * a[i] * b[i];
  }
};
SKYTAPE_KERNEL(AccumulateRows<WeightedProduct>);

struct ChunkStart {
  Index pixel, observation;
};

// Start 0 is that of the masked pixels. Start k + 1 is the first pixel at or after observation
// k · chunk_size.
struct FindChunkStarts {
  const Index* offsets;
  Index pixel_count, fit_pixel_count, chunk_size;
  ChunkStart* starts;

  SKYTAPE_PORTABLE void operator()(Index k) const {
    const Index* first = offsets;
    const Index target = (k - 1) * chunk_size;
    const Index pixel =
        k == 0 ? fit_pixel_count
               : find_partition_point(0, pixel_count, [=](Index p) { return first[p] < target; });
    starts[k] = {pixel, offsets[pixel]};
  }
};
SKYTAPE_KERNEL(ForEach<FindChunkStarts>);

// 1 for a pixel that two selected rings see. A null `ring_mask` selects all rings.
struct HasCrossing {
  Segments pixels;
  const std::int32_t* ring;
  const std::uint8_t* ring_mask;

  SKYTAPE_PORTABLE double operator()(Index p) const {
    std::int32_t previous = -1;
    for (Index i = pixels.get_begin(p); i < pixels.get_end(p); ++i) {
      if (ring_mask != nullptr && ring_mask[ring[i]] == 0) continue;
      if (previous >= 0 && previous != ring[i]) return 1;
      previous = ring[i];
    }
    return 0;
  }
};
SKYTAPE_KERNEL(AccumulateRows<HasCrossing>);

// A pixel of the cleaned map, in the scan's scale.
struct CleanedPixel {
  const double* mean;
  const float* correction;  // [pixel, Stokes component]
  Index stokes_count;
  double signal_scale;
  SKYTAPE_PORTABLE double operator()(Index p) const {
    return mean[p] / signal_scale - correction[stokes_count * p];
  }
};
SKYTAPE_KERNEL(AccumulateRows<CleanedPixel>);

struct CentreCleanedMap {
  CleanedPixel pixel;
  double level;
  float* sky;
  SKYTAPE_PORTABLE void operator()(Index p) const { sky[p] = static_cast<float>(pixel(p) - level); }
};
SKYTAPE_KERNEL(ForEach<CentreCleanedMap>);

// Overwrites the correction's sky, of shape [pixel, 3], with the cleaned one.
struct CleanStokesMap {
  const float* intensity;
  const Polarisation* polarisation;
  double signal_scale;
  float* sky;

  SKYTAPE_PORTABLE void operator()(Index p) const {
    sky[3 * p] = intensity[p];
    sky[3 * p + 1] = static_cast<float>(polarisation[p].q / signal_scale - sky[3 * p + 1]);
    sky[3 * p + 2] = static_cast<float>(polarisation[p].u / signal_scale - sky[3 * p + 2]);
  }
};
SKYTAPE_KERNEL(ForEach<CleanStokesMap>);

// The two Flag functors write one extra flag, so that an exclusive sum ends with the total.
struct FlagSelectedObservations {
  Index size;
  const std::int32_t* ring;
  const std::uint8_t* ring_mask;
  Index* flags;
  SKYTAPE_PORTABLE void operator()(Index i) const { flags[i] = i < size ? ring_mask[ring[i]] : 0; }
};
SKYTAPE_KERNEL(ForEach<FlagSelectedObservations>);

struct FlagSelectedPixels {
  Segments pixels;
  const Index* slots;  // the number of selected observations before each observation
  Index* flags;

  SKYTAPE_PORTABLE void operator()(Index p) const {
    flags[p] = p < pixels.count && slots[pixels.get_end(p)] > slots[pixels.get_begin(p)] ? 1 : 0;
  }
};
SKYTAPE_KERNEL(ForEach<FlagSelectedPixels>);

template <class T>
struct CopySelected {
  const Index* slots;
  const T* source;
  T* target;

  SKYTAPE_PORTABLE void operator()(Index i) const {
    if (slots[i + 1] > slots[i]) target[slots[i]] = source[i];
  }
};
SKYTAPE_KERNEL(ForEach<CopySelected<float>>);
SKYTAPE_KERNEL(ForEach<CopySelected<std::int32_t>>);
SKYTAPE_KERNEL(ForEach<CopySelected<Polarisation>>);

struct CopySelectedRings {
  const Index* slots;
  const std::int32_t* ring;
  const std::int32_t* new_ring_indices;
  std::int32_t* target;

  SKYTAPE_PORTABLE void operator()(Index i) const {
    if (slots[i + 1] > slots[i]) target[slots[i]] = new_ring_indices[ring[i]];
  }
};
SKYTAPE_KERNEL(ForEach<CopySelectedRings>);

// Writes each selected pixel's mean, its end in the new scan and its index in the chunk.
struct CopySelectedPixels {
  Segments pixels;
  const Index* slots;
  const Index* pixel_slots;
  const double* mean;
  Index first_observation;
  double* new_mean;
  Index* new_ends;
  std::int32_t* source_indices;

  SKYTAPE_PORTABLE void operator()(Index p) const {
    const Index slot = pixel_slots[p];
    if (pixel_slots[p + 1] == slot) return;
    new_mean[slot] = mean[p];
    new_ends[slot] = first_observation + slots[pixels.get_end(p)];
    source_indices[slot] = static_cast<std::int32_t>(p);
  }
};
SKYTAPE_KERNEL(ForEach<CopySelectedPixels>);

struct ShiftPixelSky {
  double signal_scale;
  const float* shifts;  // [pixel, Stokes component]
  double* mean;
  Polarisation* polarisation;  // or null

  SKYTAPE_PORTABLE void operator()(Index p) const {
    mean[p] += signal_scale * shifts[polarisation != nullptr ? 3 * p : p];
    if (polarisation == nullptr) return;
    polarisation[p].q += signal_scale * shifts[3 * p + 1];
    polarisation[p].u += signal_scale * shifts[3 * p + 2];
  }
};
SKYTAPE_KERNEL(ForEach<ShiftPixelSky>);

struct ExportedObservation {
  std::int32_t ring, pixel;  // indices into the scan's rings and the chunk's pixels
  float phase, weight, value;
};

struct ExportSelected {
  const Index* slots;
  const std::int32_t* ring;
  const float* phase;
  const float* weight;
  const float* values;
  ExportedObservation* rows;

  SKYTAPE_PORTABLE int operator()(Index p, Index i) const {
    if (slots[i + 1] > slots[i]) {
      rows[slots[i]] = {ring[i], static_cast<std::int32_t>(p), phase[i], weight[i], values[i]};
    }
    return 0;
  }
  SKYTAPE_PORTABLE void finish(Index /*pixel*/, int /*sum*/) const {}
};
SKYTAPE_KERNEL(ReduceSegments<ExportSelected>);

}  // namespace skytape
