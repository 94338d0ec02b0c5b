#include "mapmaking/splits.h"

#include "cluster/checkpoint.h"

namespace skytape {
namespace {

constexpr RingRange kPlanckRings{240, 26050};
constexpr Index kPlanckHalfMissionEnd = 13144;
constexpr std::array<Index, 4> kPlanckSurveyEnds{5720, 11194, 16691, 21720};

Index count_subsets(const Scan& scan, Split split) {
  if (split == Split::kSurvey) return std::ssize(kPlanckSurveyEnds) + 1;
  return split == Split::kDetector ? scan.detector_count : 2;
}

// Scans without Planck's ring numbering are split at the same fractions of their length.
Index find_subset(const Scan::Ring& ring, Split split, RingRange mission) {
  const auto is_after = [&](Index planck_ring) {
    return mission.get_fraction(ring.number) > kPlanckRings.get_fraction(planck_ring);
  };
  if (split == Split::kHalfMission) return is_after(kPlanckHalfMissionEnd) ? 1 : 0;
  if (split == Split::kSurvey) return std::ranges::count_if(kPlanckSurveyEnds, is_after);
  return split == Split::kDetector ? ring.detector : 1 - ring.number % 2;
}

// A single-detector fit cannot determine its gain, so sky would leak into a difference map.
void divide_by_gain(SkyMap& map, double gain) {
  for (std::size_t p = 0; p < map.values.size(); ++p) {
    if (map.values[p] == kUnseen) continue;
    map.correction[p] += map.values[p] * (1 - 1 / gain);
    map.values[p] /= gain;
    if (!map.is_polarised() || map.q[p] == kUnseen) continue;
    map.q[p] /= gain;
    map.u[p] /= gain;
  }
}

}  // namespace

void check_split(const Scan& scan, const SplitOptions& split) {
  require(count_subsets(scan, split.split) > 1, "`split` detector needs several ring files");
  if (const auto& map = split.fit_out) {
    require_same_grid(map->grid, map->source, scan.grid, scan.source);
  }
}

SplitMaps make_split_maps(Context& context, const Scan& scan, const SkyResult& full_result,
                          const SkyMapOptions& options, const SplitOptions& split, Random random,
                          const Progress& progress) {
  check_split(scan, split);
  const RingRange mission = scan.planck_numbering ? kPlanckRings : scan.get_ring_range();
  const Index subset_count = count_subsets(scan, split.split);
  SkyMapOptions subset_options = options;
  const auto prior = full_result.model.metadata.find("prior");
  subset_options.fit.prefers_gaussian_prior =
      prior != full_result.model.metadata.end() && prior->second == "gaussian";
  SplitMaps result;
  for (Index k = 0; k < subset_count; ++k) {
    RingMask ring_mask;
    ring_mask.reserve(scan.rings.size());
    for (const Scan::Ring& ring : scan.rings) {
      ring_mask.push_back(find_subset(ring, split.split, mission) == k ? 1 : 0);
    }
    SkyMap map;
    // A subset cannot be fitted separately without crossings, or if most of its Q and U are
    // undetermined. It then uses the shared correction.
    std::optional<Scan> subset;
    if (split.solution == SplitSolution::kSeparate && options.method != SkyMethod::kBinned &&
        scan.has_crossings(ring_mask)) {
      subset = select_rings(scan, ring_mask);
    }
    if (subset && subset->is_mostly_solvable() && subset->total.fitted_count > 0) {
      const CheckpointScope scope(context.checkpoint(), fmt::format("split-{}", k + 1));
      SkyResult subset_result = make_map(context, *subset, subset_options, random, progress);
      result.converged = result.converged && subset_result.converged;
      map = std::move(subset_result.map);
      if (split.split == Split::kDetector) divide_by_gain(map, full_result.gains[k]);
    } else {
      map = scan.bin_map(full_result.correction, ring_mask);
    }
    result.maps.push_back({fmt::format("SPLIT{}", k + 1), std::move(map)});
  }
  for (Index k = 1; k < subset_count && scan.ranks.is_root(); ++k) {
    SkyMap map = subtract_mean(subtract_maps(result.maps[k - 1].map, result.maps[k].map));
    if (split.fit_out) map = regress_out(std::move(map), *split.fit_out);
    result.maps.push_back({fmt::format("DIFF{}_{}", k, k + 1), std::move(map)});
  }
  return result;
}

}  // namespace skytape
