#include "mapmaking/scan/scan.h"

#include <omp.h>

#include <algorithm>
#include <ranges>

#include "autograd/functors.h"
#include "base/error.h"
#include "base/parallel.h"
#include "mapmaking/scan/pointing_matrix.h"
#include "mapmaking/scan/scan_functors.h"
#include "ops/segments/segment_functors.h"

namespace skytape {
namespace {

// A fit holds up to a dozen arrays for each chunk. They must stay in the CPU's cache,
// or take a few gigabytes of a GPU's memory.
Index choose_chunk_size(const Scan& scan) { return scan.context->is_cpu() ? 4096 : 1 << 25; }

// Runs work(job, context) for each job. A context is not thread-safe, so each CPU thread has one.
template <class Work>
void run_jobs(Context& context, Index job_count, const Work& work) {
  if (!context.is_cpu()) {
    for (Index job = 0; job < job_count; ++job) work(job, context);
    return;
  }
  parallel_for(
      job_count, [] { return std::make_unique<Context>(); },
      [&](Index job, const std::unique_ptr<Context>& local) { work(job, *local); });
}

void update_solvers(const Scan& scan) {
  if (!scan.is_polarised) return;
  scan.for_each_chunk(scan.chunks, [&](const PixelChunk& chunk) {
    reduce_segments(chunk.context, chunk.pixels,
                    ComputeStokesSolvers{PointingMatrix(chunk).get_weights(),
                                         scan.solver.data() + chunk.first_pixel});
  });
}

}  // namespace

void Scan::build_index() {
  const Index chunk_size = choose_chunk_size(*this);
  const SharedSpan<ChunkStart> result(*context, ceil_div(size(), chunk_size) + 2);
  for_each_sample(
      *context, std::ssize(result),
      FindChunkStarts{offsets.data(), pixel_count(), fit_pixel_count, chunk_size, result.data()});
  const SharedSpan<ChunkStart> starts = result.to_host(*context);
  std::ranges::sort(starts, {}, &ChunkStart::pixel);
  chunks.clear();
  fit_chunk_count = 0;
  for (std::size_t k = 1; k < starts.size(); ++k) {
    const ChunkStart begin = starts[k - 1];
    const ChunkStart end = starts[k];
    if (begin.pixel == end.pixel) continue;
    chunks.push_back({begin.pixel, end.pixel, begin.observation, end.observation});
    if (end.pixel <= fit_pixel_count) ++fit_chunk_count;
  }
  total = {ranks.all_reduce_sum(pixel_count()), ranks.all_reduce_sum(size()),
           ranks.all_reduce_sum(get_fit_size())};
}

void Scan::require_covered_by(RingRange range, const std::string& range_source) const {
  const RingRange local = get_ring_range();
  const Index tolerance = (local.last - local.first) / 100;
  require(range.first <= local.first + tolerance && range.last >= local.last - tolerance,
          "{}: has rings {} to {}, which do not cover the rings {} to {} of {}", range_source,
          range.first, range.last, local.first, local.last, source);
}

RingRange Scan::get_ring_range() const {
  const auto [first, last] = std::ranges::minmax(rings, {}, &Ring::number);
  return {first.number, last.number};
}

std::string Scan::make_detector_key(std::string_view name, Index detector) const {
  return detector_count > 1 ? fmt::format("{}_{}", name, detector + 1) : std::string(name);
}

Observations Scan::list_observations(const SharedSpan<std::int32_t>& cells) const {
  return {.offsets = offsets.slice(0, fit_pixel_count + 1),
          .cell = cells.slice(0, get_fit_size()),
          .weight = weight,
          .q_weight = q_weight,
          .u_weight = u_weight,
          .solver = solver,
          .is_polarised = is_polarised};
}

SharedSpan<std::int32_t> Scan::upload_ring_detectors() const {
  const auto detectors = std::views::transform(rings, &Ring::detector);
  return upload(*context, std::vector<std::int32_t>(std::from_range, detectors));
}

bool Scan::has_crossings(const RingMask& ring_mask) const {
  const SharedSpan<std::uint8_t> mask = upload(*context, ring_mask);
  const Array<double> count(*context, std::vector<double>(1));
  const bool result = std::ranges::any_of(get_fit_chunks(), [&](const PixelRange& range) {
    const PixelChunk chunk(*context, *this, range);
    accumulate_rows(*context, chunk.pixel_count(),
                    HasCrossing{chunk.pixels, chunk.ring, mask.data()}, count.data());
    return count.read()[0] > 0;
  });
  return ranks.all_reduce_sum(Index{result ? 1 : 0}) > 0;
}

void Scan::for_each_chunk(std::span<const PixelRange> ranges,
                          const std::function<void(const PixelChunk&)>& visit) const {
  run_jobs(*context, std::ssize(ranges),
           [&](Index k, Context& local) { visit(PixelChunk(local, *this, ranges[k])); });
}

SharedSpan<double> Scan::sum_chunks(Index count, std::span<const PixelRange> ranges,
                                    const AddToSums& accumulate) const {
  const Index partition_count =
      context->is_cpu() ? std::clamp<Index>(size() / count, 1, omp_get_max_threads()) : 1;
  std::vector<SharedSpan<double>> sums(partition_count);
  run_jobs(*context, partition_count, [&](Index partition, Context& local) {
    sums[partition] = {local, count};
    for_each_sample(local, count, ClearSums{sums[partition].data()});
    const Index last = std::ssize(ranges) * (partition + 1) / partition_count;
    for (Index k = std::ssize(ranges) * partition / partition_count; k < last; ++k) {
      accumulate(PixelChunk(local, *this, ranges[k]), sums[partition].data());
    }
  });
  for (Index partition = 1; partition < partition_count; ++partition) {
    std::ranges::transform(sums[0], sums[partition], sums[0].begin(), std::plus());
  }
  if (ranks.size() == 1) return sums[0];
  const SharedSpan<double> on_host = sums[0].to_host(*context);
  ranks.all_reduce_sum(std::span<double>(on_host));
  return on_host.to_device(*context);
}

double Scan::compute_mean_square(const LazySignal& signal) const {
  const auto accumulate = [&](const PixelChunk& chunk, double* squares) {
    const Samples samples = signal(chunk);
    chunk.accumulate_dot(samples, samples, squares);
  };
  return sum_to_host(1, accumulate)[0] / static_cast<double>(total.fitted_count);
}

SharedSpan<float> Scan::bin_signal(const LazySignal& signal) const {
  const SharedSpan<float> sky(*context, stokes_count() * pixel_count());
  for_each_chunk(chunks, [&](const PixelChunk& chunk) {
    const Array<float> binned = PointingMatrix(chunk).bin_map(signal(chunk));
    for_each_sample(chunk.context, binned.size(),
                    Scale{1, binned.data(), sky.data() + stokes_count() * chunk.first_pixel});
  });
  return sky;
}

Scan::CleanedMap Scan::compute_cleaned_map(const LazySignal& correction) const {
  const SharedSpan<float> stokes = bin_signal(correction);
  const CleanedPixel cleaned{mean.data(), stokes.data(), stokes_count(), signal_scale};
  const Array<double> total_value(*context, std::vector<double>(1));
  accumulate_rows(*context, pixel_count(), cleaned, total_value.data());
  const double level =
      ranks.all_reduce_sum(total_value.read()[0]) / static_cast<double>(total.pixel_count);
  const auto values = is_polarised ? SharedSpan<float>(*context, pixel_count()) : stokes;
  for_each(*context, pixel_count(), CentreCleanedMap{cleaned, level, values.data()});
  if (is_polarised) {
    for_each(*context, pixel_count(),
             CleanStokesMap{values.data(), polarisation.data(), signal_scale, stokes.data()});
  }
  return {values, level, stokes};
}

void Scan::scale_pixel_weights(const SharedSpan<float>& factors) {
  for_each_chunk(chunks, [&](const PixelChunk& chunk) {
    chunk.for_each_observation(MultiplySamples{
        chunk.broadcast(factors.data() + chunk.first_pixel).data(), weight.data() + chunk.first});
  });
  update_solvers(*this);
  const SharedSpan<float> on_host = factors.to_host(*context);
  if (weight_factor.empty()) {
    weight_factor = on_host;
  } else {
    std::ranges::transform(weight_factor, on_host, weight_factor.begin(), std::multiplies());
  }
}

// A negligible weight excludes a pixel from every kernel, without reordering the scan.
void Scan::exclude_unsolvable_pixels() {
  constexpr float kExcludedFactor = 0x1p-40F;  // a power of two, so that scaling is exact
  if (!is_polarised) return;
  solver = {*context, pixel_count()};
  update_solvers(*this);
  const SharedSpan<StokesSolver<float>> host_solvers = solver.to_host(*context);
  const SharedSpan<Index> host_offsets = offsets.to_host(*context);
  std::vector<float> factors(pixel_count(), 1);
  Index unsolvable_count = 0;
  Index fitted_count = get_fit_size();
  for (Index p = 0; p < pixel_count(); ++p) {
    const bool is_excluded = get_weight_factor(p) <= kExcludedFactor;
    if (host_solvers[p].is_solvable() && !is_excluded) continue;
    if (!is_excluded) factors[p] = kExcludedFactor;
    if (p < fit_pixel_count) fitted_count -= host_offsets[p + 1] - host_offsets[p];
    ++unsolvable_count;
  }
  total.fitted_count = ranks.all_reduce_sum(fitted_count);
  total.unsolvable_pixel_count = ranks.all_reduce_sum(unsolvable_count);
  if (unsolvable_count > 0) scale_pixel_weights(upload(*context, std::move(factors)));
}

void recentre_differences(const Scan& scan) {
  update_solvers(scan);
  scan.for_each_chunk(scan.chunks, [&](const PixelChunk& chunk) {
    const PointingMatrix pointing(chunk);
    const Samples values = make_data_signal()(chunk);
    const Array<float> shifts = pointing.bin_map(values);
    for_each_sample(
        chunk.context, chunk.pixel_count(),
        ShiftPixelSky{scan.signal_scale, shifts.data(), scan.mean.data() + chunk.first_pixel,
                      get_optional_data(scan.polarisation, chunk.first_pixel)});
    pointing.add_sky(-1, shifts.data(), values);
    chunk.for_each_observation(Scale{1, values.data(), scan.difference.data() + chunk.first});
  });
}

}  // namespace skytape
