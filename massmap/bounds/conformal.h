#pragma once

// The rules that turn scores on calibration maps into a guarantee of coverage.

#include <cstdint>

#include "autograd/mirrored_array.h"
#include "base/choices.h"
#include "cluster/checkpoint.h"
#include "io/cube.h"
#include "massmap/bounds/bound_functors.h"
#include "massmap/results/scores.h"

namespace skytape {

enum class ConformalRule : std::uint8_t { kCrc, kCqr, kRcps };
inline constexpr Choices<ConformalRule, 3> kConformalRules{{"crc", "cqr", "rcps"}};

inline constexpr Choices<AdjustmentKind, 2> kAdjustments{{"scale", "shift"}};

struct CoverageOptions {
  double alpha = 0.05;  // the maximum expected fraction of observed pixels outside the bounds
  ConformalRule rule = ConformalRule::kCrc;
  AdjustmentKind adjust = AdjustmentKind::kScale;
  double delta = 0.1;  // rcps: the probability that the miscoverage exceeds α

  void validate() const;
  Index get_min_map_count() const;
  Index get_recommended_map_count() const;  // with fewer, the finite-sample margin is wide
};

// The bounds of maps, which are [n, height, width], are centre ± half_width.
struct Prediction {
  Tensor centre, half_width;
};

// The half-width, in units of the rms, that misses a fraction α of Gaussian errors.
float compute_gaussian_quantile(double alpha);

// Finds the adjustment of each pixel from a stream of maps. For crc and rcps it is the same in all.
class Calibrator {
 public:
  // `draw_count` is the effective number of independent maps. Throws InputError if it is too small.
  Calibrator(const CoverageOptions& guarantee, Tensor mask, Index draw_count);

  // A checkpoint restores these vectors before `start`, and stores them after `download_state`.
  Checkpoint::Fields get_state() {
    return {{"largest", &largest_.host}, {"histogram", &histogram_.host}};
  }
  bool start(bool is_resumed);  // false if the restored state has the wrong size
  void download_state();

  void add(const Prediction& prediction, const Tensor& truth);
  Cube compute_adjustment();

 private:
  void require_finite_scores() const;

  CoverageOptions guarantee_;
  Tensor mask_;
  Index draw_count_;
  Index heap_size_ = 0;
  MirroredArray<float> largest_;    // cqr: a heap of each pixel's largest scores
  MirroredArray<Index> histogram_;  // otherwise: of all observed pixels' scores
  Array<Index> non_finite_count_;
};

}  // namespace skytape
