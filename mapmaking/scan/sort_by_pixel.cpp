#include "base/error.h"
#include "base/text.h"
#include "io/signal_unit.h"
#include "io/system/free_memory.h"
#include "mapmaking/scan/pixel_buckets.h"

namespace skytape {
namespace {

ScanHeader merge_headers(const std::vector<Rings>& detectors) {
  ScanHeader header{.grid = detectors.front().grid, .detector_count = std::ssize(detectors)};
  std::string grid_source = detectors.front().source;
  for (const Rings& rings : detectors) {
    require_same_grid(rings.grid, rings.source, header.grid, grid_source);
    if (!rings.grid.frame.empty()) {
      header.grid = rings.grid;
      grid_source = rings.source;
    }
    for (const Rings& other : detectors) {
      require_same_unit(rings.unit, rings.source, other.unit, other.source);
    }
    if (header.unit.empty() || equals_ignore_case(header.unit, "unknown")) header.unit = rings.unit;
    header.source += (header.source.empty() ? "" : ", ") + rings.source;
    header.planck_numbering = header.planck_numbering || rings.planck_numbering;
    header.has_spin = header.has_spin && rings.has_spin;
    require(std::in_range<std::int32_t>(rings.sample_count),
            "{}: a detector's {} samples exceed the limit of 2^31; map fewer observations",
            rings.source, rings.sample_count);
    if (rings.sample_rate == 0) continue;
    header.streams.push_back(
        {rings.sample_rate, rings.sample_count, rings.observation_starts, rings.noise});
  }
  if (header.streams.size() < detectors.size()) header.streams.clear();
  return header;
}

// The peak is the scan plus the buffers of a radix sort, of its rows or of its crossing table.
void require_device_memory(const Scan& scan, Index size, Index cells_per_observation) {
  const Device& device = scan.context->device();
  const std::optional<std::size_t> free_bytes = device.get_free_bytes();
  const Index extra_bytes = scan.is_polarised || scan.has_samples ? 24 : 0;
  const Index bytes = (20 + extra_bytes + 80 * cells_per_observation) * size +
                      48 * std::min(size, scan.grid.pixel_count());
  require(!free_bytes || std::cmp_less_equal(bytes, *free_bytes),
          "{}: {} observations need {} bytes of GPU memory, but {} has {} free; use more GPUs "
          "under MPI, `ring_step` or `device` cpu",
          scan.source, size, bytes, device.name(), free_bytes.value_or(0));
}

}  // namespace

Scan sort_by_pixel(Context& context, const std::vector<Rings>& detectors,
                   std::optional<SkyMap> mask, const Progress& progress,
                   Index cells_per_observation, bool is_polarised) {
  const Ranks& ranks = context.ranks();
  Scan scan{merge_headers(detectors)};
  scan.context = &context;
  scan.ranks = ranks;
  scan.is_polarised = is_polarised;
  scan.has_samples = !scan.streams.empty();
  if (mask) require_same_grid(mask->grid, mask->source, scan.grid, scan.source);
  const double map_bytes_per_pixel = is_polarised ? 104 : 24;
  require_memory(
      (ranks.is_root() ? map_bytes_per_pixel : 4.0) * static_cast<double>(scan.grid.pixel_count()),
      scan.source, fmt::format("a map of NSIDE {}", scan.grid.nside));
  // Buckets keep the CPU's sort in cache, and divide the pixels among ranks. One GPU needs neither.
  const PixelKeys keys(scan.grid, mask, context.is_cpu() || ranks.size() > 1 ? 4096 : 1);
  const std::string mask_source = mask ? mask->source : "";
  mask.reset();

  BucketedBatches input = partition_into_buckets(detectors, keys, scan, progress);
  Index size = 0;
  for (const BucketedBatch& batch : input.batches) size += std::ssize(batch.rows);
  require_device_memory(scan, size, cells_per_observation);
  const auto choose_signal_scale = [&](double local_scatter) {
    const double scatter = ranks.all_reduce_sum(local_scatter);
    require(std::isfinite(scatter), "{}: the signal is too large to square", scan.source);
    if (scatter > 0) {
      scan.signal_scale = std::sqrt(scatter / ranks.all_reduce_sum(static_cast<double>(size)));
    }
    return scan.signal_scale;
  };
  launch(context, SortBuckets{input, keys, scan.grid.pixel_count(), scan.weight_scale,
                              choose_signal_scale, scan});
  scan.build_index();
  require(scan.total.fitted_count > 0, "{}: masks every pixel of {}", mask_source, scan.source);
  scan.exclude_unsolvable_pixels();
  if (scan.grid.supports_nested()) scan.grid.nested_to_ring(scan.pixel);
  return scan;
}

}  // namespace skytape
