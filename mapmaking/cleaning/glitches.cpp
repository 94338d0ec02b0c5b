#include "mapmaking/cleaning/glitches.h"

#include "mapmaking/cleaning/glitch_functors.h"
#include "mapmaking/decoder/cell_grid.h"
#include "mapmaking/scan/pixel_geometry.h"
#include "mapmaking/scan/pointing_matrix.h"

namespace skytape {
namespace {

// Scores are in units of the limit, which is 8 standard deviations.
SharedSpan<GlitchCandidate> find_candidates(const Scan& scan, const LazySignal& residual,
                                            const SharedSpan<LocalSky>& sky) {
  constexpr Index kSectorCount = 8;
  Context& context = *scan.context;
  const GridSampler sectors(scan, {0, kSectorCount}, InterpolationKind::kConstant);
  const Index sector_count = sectors.shape().size();
  const Index class_count = sector_count + kContrastBinCount;
  const auto sums =
      scan.sum_chunks(2 * class_count, scan.chunks, [&](const PixelChunk& chunk, double* sum) {
        const Samples log_scores = chunk.allocate_samples();
        const Samples counts = chunk.allocate_samples();
        chunk.for_each_observation(ComputeLogScores{chunk.weight, residual(chunk).data(),
                                                    log_scores.data(), counts.data()});
        const auto accumulate = [&](const Interpolation& classes, double* output) {
          classes.accumulate_adjoint(nullptr, log_scores.data(), output);
          classes.accumulate_adjoint(nullptr, counts.data(), output + class_count);
        };
        accumulate(sectors.make_interpolation(chunk), sum);
        accumulate(make_contrast_interpolation(chunk, sky), sum + sector_count);
      });
  const Array<float> limits(context, class_count);
  for_each(context, class_count,
           ComputeScoreLimits{sums.data(), sums.data() + class_count, limits.data()});
  const Array<float> contrast_limits(context, kContrastBinCount);
  for_each(context, kContrastBinCount,
           WidenContrastLimits{
               limits.data() + sector_count, sums.data() + class_count + sector_count,
               0.01 * static_cast<double>(scan.total.observation_count), contrast_limits.data()});

  const LazySignal sector_limits = sectors.interpolate(limits.slice(0, sector_count));
  const SharedSpan<GlitchCandidate> candidates(context, scan.pixel_count());
  scan.for_each_chunk(scan.chunks, [&](const PixelChunk& chunk) {
    reduce_segments(
        chunk.context, chunk.pixels,
        FindGlitchCandidates{chunk.pixels, chunk.weight, PointingMatrix(chunk).get_weights(),
                             chunk.solver, residual(chunk).data(), sector_limits(chunk).data(),
                             contrast_limits.data(), sky.data() + chunk.first_pixel,
                             candidates.data() + chunk.first_pixel});
  });
  return candidates.to_host(context);
}

float find_max_over_ranks(const Ranks& ranks, float local) {
  return std::ranges::max(concatenate_over_ranks(ranks, std::vector{local}));
}

}  // namespace

DroppedGlitches drop_glitches(Scan& scan, const LazySignal& residual,
                              const SharedSpan<LocalSky>& sky) {
  constexpr float kMaxScoreRatio = 100;  // among the glitches of one call
  const SharedSpan<GlitchCandidate> candidates = find_candidates(scan, residual, sky);
  float max_score = 0;
  for (const GlitchCandidate& candidate : candidates) {
    max_score = std::max(max_score, candidate.score);
  }
  max_score = find_max_over_ranks(scan.ranks, max_score);
  if (max_score == 0) return {};

  std::vector<GlitchLocation> selected;
  for (Index p = 0; p < scan.pixel_count(); ++p) {
    if (candidates[p].score > max_score / kMaxScoreRatio) {
      selected.push_back({p, candidates[p].index});
    }
  }
  const Array locations(*scan.context, selected);
  for_each(*scan.context, locations.size(),
           DropGlitches{scan.offsets.data(), scan.ring.data(), scan.phase.data(),
                        scan.weight.data(), scan.difference.data(), locations.data()});
  recentre_differences(scan);
  std::vector<Glitch> glitches;
  float max_difference = 0;
  for (const GlitchLocation& location : locations.read()) {
    max_difference = std::max(max_difference, std::abs(location.difference));
    const Scan::Ring& ring = scan.rings[location.ring];
    glitches.push_back({ring.detector, ring.number, scan.pixel[location.pixel], location.phase});
  }
  return {concatenate_over_ranks(scan.ranks, glitches),
          find_max_over_ranks(scan.ranks, max_difference)};
}

void exclude_glitches(std::vector<Glitch> glitches, std::vector<Rings>& detectors) {
  std::ranges::sort(glitches);
  for (Index detector = 0; Rings& rings : detectors) {
    rings.read = [glitches, detector, read = rings.read](Index index, RingBatch& batch) {
      read(index, batch);
      batch.keep_if([&](Index i) {
        return !std::ranges::binary_search(
            glitches, Glitch{detector, batch.ring[i], batch.pixel[i], batch.phase[i]});
      });
    };
    ++detector;
  }
}

}  // namespace skytape
