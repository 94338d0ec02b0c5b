// Bins a scan into a full-sky map on the root rank.

#include "mapmaking/scan/map_functors.h"
#include "mapmaking/scan/pointing_matrix.h"
#include "mapmaking/scan/scan.h"

namespace skytape {
namespace {

void write_entry(const MapEntry& entry, std::int32_t pixel, SkyMap& map) {
  map.weight[pixel] = entry.weight;
  map.correction[pixel] = entry.correction;
  map.values[pixel] = entry.value;
}

void write_entry(const StokesMapEntry& entry, std::int32_t pixel, SkyMap& map) {
  write_entry(static_cast<const MapEntry&>(entry), pixel, map);
  map.hits[pixel] = entry.hit_count;
  map.reciprocal_condition[pixel] = entry.reciprocal_condition;
  const double variance = 1 / entry.weight;
  const auto i = entry.solver.solve(StokesVector<double>{variance, 0, 0});
  const auto q = entry.solver.solve(StokesVector<double>{0, variance, 0});
  const auto u = entry.solver.solve(StokesVector<double>{0, 0, variance});
  for (std::size_t k = 0; const double element : {i.i, i.q, i.u, q.q, q.u, u.u}) {
    map.covariance[k++][pixel] = element;
  }
  if (!entry.solver.is_solvable()) return;
  map.q[pixel] = entry.polarisation.q;
  map.u[pixel] = entry.polarisation.u;
}

template <class Entry>
void write_entries(std::span<const std::int32_t> pixels, std::span<const Entry> entries,
                   SkyMap& map) {
#pragma omp parallel for schedule(static)
  for (std::size_t k = 0; k < entries.size(); ++k) {
    if (entries[k].weight != 0) write_entry(entries[k], pixels[k], map);
  }
}

SkyMap make_unseen_map(const Scan& scan) {
  const Index pixel_count = scan.ranks.is_root() ? scan.grid.pixel_count() : 0;
  const auto fill = [&](UninitialisedVector<double>& column, double value) {
    column.resize(pixel_count);
#pragma omp parallel for schedule(static)
    for (Index p = 0; p < pixel_count; ++p) column[p] = value;
  };
  SkyMap map{.grid = scan.grid, .unit = scan.unit, .source = scan.source};
  for (auto* column : {&map.values, &map.correction}) fill(*column, kUnseen);
  fill(map.weight, 0);
  if (!scan.is_polarised) return map;
  for (auto* column : {&map.q, &map.u}) fill(*column, kUnseen);
  for (auto* column : {&map.hits, &map.reciprocal_condition}) fill(*column, 0);
  for (auto& column : map.covariance) fill(column, 0);
  return map;
}

// Gathers in rounds, to bound the size of the messages to the root rank.
template <class ComputeEntries>
SkyMap gather_entries(const Scan& scan, const LazySignal& correction, const RingMask& ring_mask) {
  using Entry = ComputeEntries::Entry;
  constexpr Index kPixelsPerRound = 1 << 17;
  Context& context = *scan.context;
  const Ranks& ranks = scan.ranks;
  const std::vector<PixelRange>& chunks = scan.chunks;
  SkyMap map = make_unseen_map(scan);
  const SharedSpan<std::uint8_t> mask = upload(context, ring_mask);
  const Index round_count = ceil_div(scan.total.pixel_count, kPixelsPerRound * ranks.size());
  SharedSpan<Entry> buffer;
  for (Index round = 0; round < round_count; ++round) {
    const std::span local(chunks.begin() + std::ssize(chunks) * round / round_count,
                          chunks.begin() + std::ssize(chunks) * (round + 1) / round_count);
    const Index first = local.empty() ? 0 : local.front().first_pixel;
    const Index count = local.empty() ? 0 : local.back().last_pixel - first;
    if (count > std::ssize(buffer)) buffer = {context, count + count / 4};
    scan.for_each_chunk(local, [&](const PixelChunk& chunk) {
      const Samples removed = correction(chunk);
      const MapInputs inputs{chunk.ring,
                             mask.data(),
                             PointingMatrix(chunk).get_weights(),
                             chunk.difference,
                             removed.data(),
                             scan.mean.data() + chunk.first_pixel,
                             get_optional_data(scan.polarisation, chunk.first_pixel),
                             scan.signal_scale,
                             scan.weight_scale};
      reduce_segments(chunk.context, chunk.pixels,
                      ComputeEntries{inputs, buffer.data() + chunk.first_pixel - first});
    });
    const SharedSpan<Entry> entries = buffer.slice(0, count).to_host(context);
    for (Index k = 0; k < count && !scan.weight_factor.empty(); ++k) {
      entries[k].weight /= scan.weight_factor[first + k];
    }
    const auto pixels = scan.pixel.subspan(first, count);
    if (ranks.is_root()) write_entries<Entry>(pixels, entries, map);
    for (MessageBuffer& message : ranks.gather(
             ranks.is_root() ? MessageBuffer() : MessageBuffer::from_arrays(pixels, entries))) {
      if (!message.has_unread_data()) continue;
      UninitialisedVector<std::int32_t> received_pixels;
      UninitialisedVector<Entry> received_entries;
      message.unpack(received_pixels, received_entries);
      write_entries<Entry>(received_pixels, received_entries, map);
    }
  }
  return map;
}

}  // namespace

SkyMap Scan::bin_map(const LazySignal& correction, const RingMask& ring_mask) const {
  return is_polarised ? gather_entries<ComputeStokesMapEntries>(*this, correction, ring_mask)
                      : gather_entries<ComputeMapEntries>(*this, correction, ring_mask);
}

}  // namespace skytape
