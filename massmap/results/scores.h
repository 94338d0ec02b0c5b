#pragma once

// The accuracy of maps and the coverage of their bounds, against a known truth.

#include <map>

#include "autograd/tensor.h"
#include "massmap/maps/lensing_maps.h"
#include "massmap/results/score_functors.h"

namespace skytape {

struct Bounds {
  Tensor lower, upper;
};

// Sums over the observed pixels of maps that are centred on them.
class Scores {
 public:
  Scores(Context& context, const Cube& mask);

  // Maps are [n, height, width]. The bounds may be null.
  void add(const Tensor& truth, const Tensor& kappa, const Bounds& bounds);

  Record get_accuracy() const;

  // Overall, and in the densest twentieth of each map by the truth and by the estimate.
  Record get_coverage() const;

 private:
  Array<std::uint32_t> find_peak_keys(const Tensor& maps) const;
  double get_sum(ScoreSum sum) const { return sums_.contains(sum) ? sums_.at(sum) : 0; }

  Tensor mask_;
  Index observed_count_;  // in one map
  double pixel_count_ = 0;
  std::map<ScoreSum, double> sums_;
};

// The truth is one map or one for each, and at least as large as the field.
void require_truth_shape(const KappaMaps& truth, const Cube& maps, const std::string& source);

// The mask's field, cropped from the centre of each map and centred on the observed pixels.
Tensor extract_true_field(const Tensor& truth, const Tensor& mask);

}  // namespace skytape
