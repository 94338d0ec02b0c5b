#pragma once

#include <bit>
#include <cstdint>

#include "autograd/launch.h"

namespace skytape {

// A float's bits as an integer that has the float's order, and the reverse.
SKYTAPE_PORTABLE inline std::uint32_t get_order_key(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return (bits >> 31U) != 0 ? ~bits : bits | 0x80000000U;
}
SKYTAPE_PORTABLE inline float get_key_value(std::uint32_t key) {
  return std::bit_cast<float>((key >> 31U) != 0 ? key ^ 0x80000000U : ~key);
}

// A map's quantile is found one bit of its order key at a time. This counts the observed values
// below the key so far with `bit` set. Rows are maps.
struct CountBelowKey {
  const float* mask;
  const float* values;
  const std::uint32_t* keys;
  std::uint32_t bit;

  SKYTAPE_PORTABLE double operator()(Element i) const {
    return ((mask[i.column] > 0) & (get_order_key(values[i]) < (keys[i.row] | bit))) ? 1.0F : 0.0F;
  }
};
SKYTAPE_KERNEL(SumRows<CountBelowKey, double>);

struct AcceptKeyBit {
  const double* counts;
  Index rank;
  std::uint32_t bit;
  std::uint32_t* keys;

  SKYTAPE_PORTABLE void operator()(Index map) const {
    if (static_cast<Index>(counts[map]) <= rank) keys[map] |= bit;
  }
};
SKYTAPE_KERNEL(ForEach<AcceptKeyBit>);

// The sums over the observed pixels that scores are computed from.
enum class ScoreSum : std::uint8_t {
  kEstimateSquared,
  kProduct,
  kTruthSquared,
  kWidth,
  kMisses,
  kTruePeaks,
  kMissesAtTruePeaks,
  kMappedPeaks,
  kMissesAtMappedPeaks
};

// Rows are maps.
struct ScoreTerm {
  ScoreSum sum;
  const float* mask;
  const float* truth;
  const float* kappa;
  const float* lower;
  const float* upper;
  const std::uint32_t* truth_peak_keys;
  const std::uint32_t* kappa_peak_keys;

  SKYTAPE_PORTABLE double operator()(Element i) const {
    using Sum = ScoreSum;
    if (mask[i.column] <= 0) return 0;
    if (sum == Sum::kEstimateSquared) return square<double>(kappa[i]);
    if (sum == Sum::kProduct) return static_cast<double>(kappa[i]) * truth[i];
    if (sum == Sum::kTruthSquared) return square<double>(truth[i]);
    if (sum == Sum::kWidth) return upper[i] - lower[i];
    const bool is_missed = truth[i] < lower[i] || truth[i] > upper[i];
    if (sum == Sum::kMisses) return is_missed;
    const bool is_peak = sum == Sum::kTruePeaks || sum == Sum::kMissesAtTruePeaks
                             ? truth[i] >= get_key_value(truth_peak_keys[i.row])
                             : kappa[i] >= get_key_value(kappa_peak_keys[i.row]);
    return is_peak && (is_missed || sum == Sum::kTruePeaks || sum == Sum::kMappedPeaks);
  }
};
SKYTAPE_KERNEL(SumRows<ScoreTerm, double>);

}  // namespace skytape
