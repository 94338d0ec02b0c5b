#pragma once

#include <optional>

#include "mapmaking/decoder/cell_grid.h"
#include "ops/segments/crossing_matrix.h"
#include "ops/solvers/quadratic.h"

namespace skytape {

// W_map Σ (map - reference)², over the fitted pixels and about the mean difference.
struct MapConstraint {
  double weight;
  std::optional<SkyMap> reference;  // zero if absent, which erases a real sky
};

// The loss of a grid of corrections: the crossing loss plus an optional map constraint.
class FitLoss {
 public:
  FitLoss(const Scan& scan, const GridSampler& sampler,
          const std::optional<MapConstraint>& constraint, CrossingForm form = CrossingForm::kAuto);

  // The loss of a grid fitted to the data minus `subtracted`, in units of `unit`.
  Quadratic build_quadratic(const LazySignal& subtracted, float unit) const;

  const CrossingMatrix& matrix() const { return matrix_; }

 private:
  SharedSpan<float> compute_map_target(const LazySignal& subtracted, float unit) const;

  const Scan& scan_;
  const GridSampler& sampler_;
  bool is_constrained_;
  SharedSpan<double> reference_;  // these two are per fitted pixel, if constrained
  SharedSpan<float> constraint_weight_;
  CrossingMatrix matrix_;
};

}  // namespace skytape
