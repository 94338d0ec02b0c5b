#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "base/progress.h"
#include "mapmaking/rings/rings.h"
#include "mapmaking/scan/lazy_signal.h"
#include "ops/segments/crossing_table.h"
#include "sky/sky_map.h"

namespace skytape {

// The time axis of a detector's time-ordered data.
struct TimeStream {
  double sample_rate;  // Hz
  Index sample_count;
  std::vector<Index> observation_starts;
  std::optional<NoiseSpectrum> noise;
};

// A scan's metadata, and the context and ranks that hold it.
struct ScanHeader {
  std::string source;
  HealpixGrid grid;
  std::string unit;
  Index detector_count = 0;
  Index undefined_count = 0, flagged_count = 0;
  bool planck_numbering = false;
  bool has_spin = true;
  std::vector<TimeStream> streams;  // of each detector; empty unless all are time-ordered data
  double signal_scale = 1, weight_scale = 1;
  bool has_subpixel_term = false;  // whether it was removed from the differences
  Context* context = nullptr;
  Ranks ranks;
};

// A flag for each ring of a scan. An empty mask selects all rings.
using RingMask = std::vector<std::uint8_t>;

// Observations sorted by pixel, with the sky subtracted: each stores only its difference from the
// pixel's float64 sky. Weights and differences are normalised to about one, so no fit depends on
// the sky's brightness or on the units.
//
// Each rank holds a range of pixels, which may be empty. `rings`, `total` and all sums are global.
struct Scan : ScanHeader, ScanColumns {
  struct Ring {
    Index detector;
    Index number;

    auto operator<=>(const Ring&) const = default;
  };
  std::vector<Ring> rings;

  // The factor applied to each pixel's weights in the fits, on the host; empty for a factor of 1.
  // Outputs have the original weights.
  SharedSpan<float> weight_factor;
  double get_weight_factor(Index p) const { return weight_factor.empty() ? 1 : weight_factor[p]; }

  // Set by build_index. The fitted pixels' chunks come first.
  struct Counts {
    Index pixel_count, observation_count, fitted_count;
    Index unsolvable_pixel_count;  // whose Q and U are poorly conditioned
  };
  Counts total{};
  std::vector<PixelRange> chunks;
  Index fit_chunk_count = 0;

  // Call once the columns are complete.
  void build_index();

  // Multiplies each pixel's weights in the fits by a factor in device memory.
  void scale_pixel_weights(const SharedSpan<float>& factors);

  // Sets `solver`, and removes the poorly conditioned pixels of a polarised scan from the fits.
  void exclude_unsolvable_pixels();
  bool is_mostly_solvable() const { return 2 * total.unsolvable_pixel_count < total.pixel_count; }

  std::span<const PixelRange> get_fit_chunks() const {
    return std::span(chunks).first(fit_chunk_count);
  }
  Index get_fit_size() const { return fit_chunk_count > 0 ? chunks[fit_chunk_count - 1].last : 0; }
  RingRange get_ring_range() const;
  // A summary key: `name`, with the detector's number from 1 if there are several.
  std::string make_detector_key(std::string_view name, Index detector) const;
  // The fitted pixels' entries of a crossing matrix, given each observation's cell.
  Observations list_observations(const SharedSpan<std::int32_t>& cells) const;
  SharedSpan<std::int32_t> upload_ring_detectors() const;
  void require_covered_by(RingRange range, const std::string& range_source) const;
  bool has_crossings(const RingMask& ring_mask = {}) const;

  // Calls visit(chunk) for each range: on the CPU from any thread, and on a GPU in order.
  void for_each_chunk(std::span<const PixelRange> ranges,
                      const std::function<void(const PixelChunk&)>& visit) const;

  // The callback adds each chunk, by default of the fitted pixels, to `count` sums in device
  // memory. They are reduced over threads and ranks in a fixed order.
  using AddToSums = std::function<void(const PixelChunk&, double*)>;
  SharedSpan<double> sum_chunks(Index count, std::span<const PixelRange> ranges,
                                const AddToSums& accumulate) const;
  SharedSpan<double> sum_chunks(Index count, const AddToSums& accumulate) const {
    return sum_chunks(count, get_fit_chunks(), accumulate);
  }
  SharedSpan<double> sum_to_host(Index count, const AddToSums& accumulate) const {
    return sum_chunks(count, accumulate).to_host(*context);
  }

  // Reads one value for each ring at the chunk's observations.
  Interpolation get_ring_interpolation(const PixelChunk& chunk) const {
    return {chunk.context, std::ssize(rings), ring.slice(chunk.first, chunk.size())};
  }

  double compute_mean_square(const LazySignal& signal) const;    // over the fitted pixels
  SharedSpan<float> bin_signal(const LazySignal& signal) const;  // [pixel, Stokes component]

  // The sky minus that of a correction, in the scan's scale, with I about its mean `level`.
  struct CleanedMap {
    SharedSpan<float> values;  // I
    double level;
    SharedSpan<float> stokes;  // [pixel, Stokes component]
  };
  CleanedMap compute_cleaned_map(const LazySignal& correction) const;

  // The binned map of the data minus a correction. Only the root rank gets values.
  SkyMap bin_map(const LazySignal& correction, const RingMask& ring_mask = {}) const;
};

// Pixels where `mask` is below 0.5 or UNSEEN are excluded from the fits. Throws InputError if a GPU
// cannot hold the scan and a fit that reads `cells_per_observation` cells. The scan has I, Q and U
// if `is_polarised`, and otherwise ignores the polarisation angles.
Scan sort_by_pixel(Context& context, const std::vector<Rings>& detectors,
                   std::optional<SkyMap> mask = {}, const Progress& progress = ignore_progress,
                   Index cells_per_observation = 1, bool is_polarised = false);

template <class T>
std::vector<T> concatenate_over_ranks(const Ranks& ranks, std::vector<T> local) {
  std::vector<T> gathered;
  for (MessageBuffer& message : ranks.all_gather(MessageBuffer::from_arrays(local))) {
    message.unpack(local);
    gathered.append_range(local);
  }
  return gathered;
}

// Moves the sky that best fits each pixel's differences into its stored sky. Call it after changing
// the weights of single observations.
void recentre_differences(const Scan& scan);

// The scan of the selected rings.
Scan select_rings(const Scan& scan, const RingMask& ring_mask);

// One detector's values of `signal`, for write_rings. All ranks get the same batch count.
Rings export_rings(const Scan& scan, const LazySignal& signal, Index detector);

}  // namespace skytape
