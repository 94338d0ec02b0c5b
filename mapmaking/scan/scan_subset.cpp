// Compacts the observations of some rings, into a scan of their own or into a ring file's batches.

#include <mutex>

#include "mapmaking/scan/scan.h"
#include "mapmaking/scan/scan_functors.h"

namespace skytape {
namespace {

// For each item of a chunk and for its end, the number of selected items before it.
struct Selection {
  Array<Index> values;

  Index read_total() const { return values.slice(values.size() - 1, 1).read()[0]; }
};

template <class Flag>
Selection compute_slots(Context& context, Index size, Flag flag) {
  const auto slots = allocate_reusable<Index>(context, size + 1);
  flag.flags = slots.data();
  for_each_sample(context, slots.size(), flag);
  launch(context, ExclusiveSum{slots.size(), slots.data()});
  return {slots};
}

Selection compute_observation_slots(const PixelChunk& chunk, const std::uint8_t* ring_mask) {
  return compute_slots(chunk.context, chunk.size(),
                       FlagSelectedObservations{chunk.size(), chunk.ring, ring_mask});
}

Selection compute_pixel_slots(const PixelChunk& chunk, const Selection& observations) {
  return compute_slots(chunk.context, chunk.pixel_count(),
                       FlagSelectedPixels{chunk.pixels, observations.values.data()});
}

Index find_chunk_index(const Scan& scan, const PixelRange& range) {
  return std::ranges::lower_bound(scan.chunks, range.first, {}, &PixelRange::first) -
         scan.chunks.begin();
}

// The range of the new scan that each chunk fills.
std::vector<PixelRange> compute_target_ranges(const Scan& scan, const std::uint8_t* ring_mask) {
  std::vector<PixelRange> ranges(scan.chunks.size());
  scan.for_each_chunk(scan.chunks, [&](const PixelChunk& chunk) {
    const Selection slots = compute_observation_slots(chunk, ring_mask);
    ranges[find_chunk_index(scan, chunk)] = {0, compute_pixel_slots(chunk, slots).read_total(), 0,
                                             slots.read_total()};
  });
  for (std::size_t k = 1; k < ranges.size(); ++k) {
    const PixelRange& previous = ranges[k - 1];
    ranges[k] = {previous.last_pixel, previous.last_pixel + ranges[k].last_pixel, previous.last,
                 previous.last + ranges[k].last};
  }
  return ranges;
}

}  // namespace

Scan select_rings(const Scan& scan, const RingMask& ring_mask) {
  Context& context = *scan.context;
  Scan subset{ScanHeader(scan), {scan.is_polarised, scan.has_samples}};
  std::vector<std::int32_t> indices;
  for (std::size_t r = 0; r < ring_mask.size(); ++r) {
    indices.push_back(static_cast<std::int32_t>(subset.rings.size()));
    if (ring_mask[r] != 0) subset.rings.push_back(scan.rings[r]);
  }
  const SharedSpan<std::int32_t> new_ring_indices = upload(context, indices);
  const SharedSpan<std::uint8_t> mask = upload(context, ring_mask);
  const std::vector<PixelRange> targets = compute_target_ranges(scan, mask.data());
  const PixelRange last = targets.empty() ? PixelRange() : targets.back();
  if (scan.fit_chunk_count > 0) {
    subset.fit_pixel_count = targets[scan.fit_chunk_count - 1].last_pixel;
  }
  subset.pixel = UninitialisedVector<std::int32_t>(last.last_pixel);
  if (!scan.weight_factor.empty()) {
    subset.weight_factor = UninitialisedVector<float>(last.last_pixel);
  }
  subset.mean = {context, last.last_pixel};
  if (scan.is_polarised) subset.polarisation = {context, last.last_pixel};
  subset.offsets = {context, last.last_pixel + 1};
  const Index zero = 0;
  context.device().upload(subset.offsets.data(), &zero, sizeof(zero));
  subset.allocate_observations(context, last.last);

  scan.for_each_chunk(scan.chunks, [&](const PixelChunk& chunk) {
    const PixelRange& target = targets[find_chunk_index(scan, chunk)];
    const Selection slots = compute_observation_slots(chunk, mask.data());
    chunk.for_each_observation(CopySelectedRings{slots.values.data(), chunk.ring,
                                                 new_ring_indices.data(),
                                                 subset.ring.data() + target.first});
    const auto copy_column = [&]<class T>(SharedSpan<T> ScanColumns::* column) {
      if ((subset.*column).empty()) return;
      chunk.for_each_observation(CopySelected<T>{slots.values.data(),
                                                 (scan.*column).data() + chunk.first,
                                                 (subset.*column).data() + target.first});
    };
    for (const auto column :
         {&Scan::phase, &Scan::weight, &Scan::difference, &Scan::q_weight, &Scan::u_weight}) {
      copy_column(column);
    }
    copy_column(&Scan::sample);
    const Selection pixel_slots = compute_pixel_slots(chunk, slots);
    if (scan.is_polarised) {
      for_each_sample(chunk.context, chunk.pixel_count(),
                      CopySelected<Polarisation>{pixel_slots.values.data(),
                                                 scan.polarisation.data() + chunk.first_pixel,
                                                 subset.polarisation.data() + target.first_pixel});
    }
    const auto sources = allocate_reusable<std::int32_t>(chunk.context, target.pixel_count());
    for_each_sample(
        chunk.context, chunk.pixel_count(),
        CopySelectedPixels{chunk.pixels, slots.values.data(), pixel_slots.values.data(),
                           scan.mean.data() + chunk.first_pixel, target.first,
                           subset.mean.data() + target.first_pixel,
                           subset.offsets.data() + target.first_pixel + 1, sources.data()});
    for (Index p = target.first_pixel; const std::int32_t source : sources.read()) {
      if (!subset.weight_factor.empty()) {
        subset.weight_factor[p] = scan.weight_factor[chunk.first_pixel + source];
      }
      subset.pixel[p++] = scan.pixel[chunk.first_pixel + source];
    }
  });
  subset.build_index();
  subset.exclude_unsolvable_pixels();
  recentre_differences(subset);
  return subset;
}

Rings export_rings(const Scan& scan, const LazySignal& signal, Index detector) {
  RingMask ring_mask;
  for (const Scan::Ring& ring : scan.rings) ring_mask.push_back(ring.detector == detector ? 1 : 0);
  const SharedSpan<std::uint8_t> mask = upload(*scan.context, ring_mask);
  const auto append = [=, &scan](const PixelChunk& chunk, RingBatch& batch) {
    const Selection slots = compute_observation_slots(chunk, mask.data());
    const auto rows = allocate_reusable<ExportedObservation>(chunk.context, slots.read_total());
    reduce_segments(chunk.context, chunk.pixels,
                    ExportSelected{slots.values.data(), chunk.ring, chunk.phase, chunk.weight,
                                   signal(chunk).data(), rows.data()});
    Index i = batch.size();
    batch.resize(i + rows.size());
    for (const ExportedObservation& row : rows.read()) {
      const Index p = chunk.first_pixel + row.pixel;
      batch.set_row(i++, scan.rings[row.ring].number, scan.pixel[p], row.phase,
                    scan.signal_scale * row.value,
                    scan.weight_scale * row.weight / scan.get_weight_factor(p));
    }
  };

  const Index batch_count = ceil_div(scan.total.observation_count / scan.ranks.size() + 1,
                                     choose_items_per_batch(scan.total.observation_count));
  // Batches are read concurrently, but the GPU's context is not thread-safe.
  const auto read = [=, &scan, gpu_mutex = std::make_shared<std::mutex>()](Index index,
                                                                           RingBatch& batch) {
    Context cpu;
    const auto lock =
        scan.context->is_cpu() ? std::unique_lock<std::mutex>() : std::unique_lock(*gpu_mutex);
    batch.resize(0);
    const Index last = std::ssize(scan.chunks) * (index + 1) / batch_count;
    for (Index k = std::ssize(scan.chunks) * index / batch_count; k < last; ++k) {
      append(PixelChunk(lock ? *scan.context : cpu, scan, scan.chunks[k]), batch);
    }
  };
  return {.grid = scan.grid, .unit = scan.unit, .batch_count = batch_count, .read = read};
}

}  // namespace skytape
