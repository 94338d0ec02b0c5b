#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/uninitialised_vector.h"
#include "cluster/ranks.h"
#include "io/array_view.h"
#include "mapmaking/rings/phase.h"
#include "sky/healpix_grid.h"

namespace skytape {

// A larger polarisation angle is probably in degrees.
inline constexpr double kMaxPsi = 2.001 * kTurn;

struct RingRange {
  Index first = 0, last = 0;

  // The position of a ring's centre in the range, from 0 to 1.
  double get_fraction(Index ring) const {
    return (static_cast<double>(ring - first) + 0.5) / static_cast<double>(last - first + 1);
  }
};

// A subset of one detector's observations, in any order.
struct RingBatch {
  UninitialisedVector<std::int32_t> ring;
  UninitialisedVector<std::int32_t> pixel;  // in RING order
  UninitialisedVector<float> phase;         // radians, from 0 to 2π
  UninitialisedVector<double> signal;
  UninitialisedVector<double> weight;  // positive
  // signal = I + q_weight Q + u_weight U, in the COSMO convention. Empty if unpolarised.
  UninitialisedVector<float> q_weight, u_weight;
  // The index in the detector's time stream, counting flagged samples. Empty for ring files.
  UninitialisedVector<Index> sample;
  Index undefined_count = 0;  // dropped for a NaN, an infinity or UNSEEN
  Index flagged_count = 0;    // dropped for their FLAG

  Index size() const { return std::ssize(ring); }
  // Sets the size, and which optional columns are present.
  void reset(Index size, bool is_polarised = false, bool has_samples = false);
  void resize(Index size) { reset(size, !q_weight.empty(), !sample.empty()); }
  void set_row(Index i, Index ring_number, Index pixel_number, double radians, double value,
               double row_weight) {
    ring[i] = static_cast<std::int32_t>(ring_number);
    pixel[i] = static_cast<std::int32_t>(pixel_number);
    phase[i] = static_cast<float>(radians);
    signal[i] = value;
    weight[i] = row_weight;
  }

  // For a detector of this polarisation efficiency at the angle `psi`.
  void set_angle(Index i, double psi, double efficiency) {
    q_weight[i] = static_cast<float>(efficiency * std::cos(2 * psi));
    u_weight[i] = static_cast<float>(efficiency * std::sin(2 * psi));
  }
  std::vector<float> compute_angles() const;  // empty if unpolarised

  // Keeps each row i for which is_kept(i) holds, in order.
  template <class Predicate>
  void keep_if(const Predicate& is_kept) {
    Index kept_count = 0;
    for (Index i = 0; i < size(); ++i) {
      if (!is_kept(i)) continue;
      if (!q_weight.empty()) {
        q_weight[kept_count] = q_weight[i];
        u_weight[kept_count] = u_weight[i];
      }
      if (!sample.empty()) sample[kept_count] = sample[i];
      set_row(kept_count++, ring[i], pixel[i], phase[i], signal[i], weight[i]);
    }
    resize(kept_count);
  }
};

// A one-sided power spectral density, white noise included. A sample's white variance is its
// high-frequency limit times the sample rate, which is TOAST's convention.
struct NoiseSpectrum {
  std::vector<double> frequency;  // Hz, positive and ascending
  std::vector<double> density;    // in the signal's unit squared, times seconds
};

// One detector's observations, read or generated in batches because a mission's exceed the memory.
struct Rings {
  std::string source;
  HealpixGrid grid;
  std::string unit;  // of the signal
  bool planck_numbering = false;
  bool is_polarised = false;           // whether batches have `q_weight` and `u_weight`
  double polarisation_efficiency = 1;  // the norm of those weights, for writing
  bool has_spin = true;  // if false, a ring is only a time interval, and phase is its fraction

  // For time-ordered data only, whose batches have `sample` and inverse-variance weights.
  double sample_rate = 0;                 // Hz
  Index sample_count = 0;                 // the length of the time stream
  std::vector<Index> observation_starts;  // the first `sample` of each contiguous observation
  std::optional<NoiseSpectrum> noise;     // if the file has a noise model

  Index batch_count = 0;
  std::function<void(Index, RingBatch&)> read;  // overwrites the batch; thread-safe

  // Reads in parallel, and visits in order.
  void for_each_batch(const std::function<void(const RingBatch&)>& visit) const;
  RingBatch read_all() const;
  Record make_keywords() const;  // of a ring file
};

// The number of items in a batch, if each has at most `rows_per_item` observations.
Index choose_items_per_batch(Index item_count, Index rows_per_item = 1);

// The distinct ring numbers in order of appearance, and each observation's index among them.
struct RingIndex {
  std::vector<Index> numbers;
  UninitialisedVector<std::int32_t> indices;
};
RingIndex index_rings(const RingBatch& batch);

// One detector's observations, in any order. Phases are in radians unless their unit is deg.
struct RingArrays {
  ArrayView ring, pixel, phase, signal, weight;
  double nside = 0;
  bool is_nested = false;
  std::string frame;  // G, E or C; empty if unknown
  ArrayView psi;      // the polarisation angle in the COSMO convention; absent if unpolarised
  double polarisation_efficiency = 1;
};
using RingInput = Input<RingArrays>;

void require_polarisation_efficiency(double efficiency, const std::string& source);

Rings read_rings(const RingInput& input);

// The root rank writes all ranks' batches, whose counts must match. Returns the observation count.
Index write_rings(const std::string& path, const Rings& rings, const Record& header,
                  const Ranks& ranks = {});

}  // namespace skytape
