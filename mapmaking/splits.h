#pragma once

#include "mapmaking/make_map.h"

namespace skytape {

enum class Split : std::uint8_t { kHalfMission, kSurvey, kOddEven, kDetector };
inline constexpr Choices<Split, 4> kSplits{{"half-mission", "survey", "odd-even", "detector"}};

// Each subset is fitted separately, as in the SRoll3 paper, or uses the full scan's correction.
enum class SplitSolution : std::uint8_t { kSeparate, kShared };
inline constexpr Choices<SplitSolution, 2> kSplitSolutions{{"separate", "shared"}};

struct SplitOptions {
  Split split = Split::kHalfMission;
  SplitSolution solution = SplitSolution::kSeparate;
  std::optional<SkyMap> fit_out;  // a map template to regress out of each difference
};

struct SplitMaps {
  std::vector<NamedMap> maps;  // SPLIT1, SPLIT2, ..., then DIFF1_2, DIFF2_3, ...
  bool converged = true;
};

// Validates the options of make_split_maps before the main fit.
void check_split(const Scan& scan, const SplitOptions& split);

SplitMaps make_split_maps(Context& context, const Scan& scan, const SkyResult& full_result,
                          const SkyMapOptions& options, const SplitOptions& split, Random random,
                          const Progress& progress = ignore_progress);

}  // namespace skytape
