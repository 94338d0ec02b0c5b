#pragma once

#include <cstdint>

#include "ops/segments/stokes_solver.h"
#include "ops/shared_span.h"

namespace skytape {

// The weight of an observation that has been dropped. The crossing tables need positive weights.
inline constexpr float kDroppedWeight = 1e-30F;

struct Polarisation {
  double q, u;
};

// The address of an element of a column, or null if the column is absent.
template <class T>
T* get_optional_data(const SharedSpan<T>& column, Index index) {
  return column.empty() ? nullptr : column.data() + index;
}

// One rank's observations, sorted by pixel. All columns but `pixel` are in device memory.
struct ScanColumns {
  bool is_polarised = false, has_samples = false;  // which optional columns are present

  // For each observed pixel. The first `fit_pixel_count` take part in fits; the rest are masked.
  Index fit_pixel_count = 0;
  SharedSpan<std::int32_t> pixel;  // in RING order
  SharedSpan<double> mean;         // the intensity I
  SharedSpan<Index> offsets;
  SharedSpan<Polarisation> polarisation;   // if is_polarised
  SharedSpan<StokesSolver<float>> solver;  // if is_polarised

  // For each observation.
  SharedSpan<std::int32_t> ring;  // an index into Scan::rings
  SharedSpan<float> phase, weight, difference;
  SharedSpan<float> q_weight, u_weight;  // if is_polarised
  SharedSpan<std::int32_t> sample;       // if has_samples: the index in the detector's time stream

  Index stokes_count() const { return is_polarised ? 3 : 1; }
  Index size() const { return std::ssize(ring); }
  Index pixel_count() const { return std::ssize(mean); }

  void allocate_observations(Context& context, Index count) {
    ring = {context, count};
    for (auto* column : {&phase, &weight, &difference}) *column = {context, count};
    if (has_samples) sample = {context, count};
    if (!is_polarised) return;
    for (auto* column : {&q_weight, &u_weight}) *column = {context, count};
  }
};

}  // namespace skytape
