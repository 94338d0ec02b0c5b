#pragma once

#include "mapmaking/templates/offset_template.h"
#include "mapmaking/templates/term_template.h"
#include "ops/segments/crossing_matrix.h"

namespace skytape {

// Solves (FᵀWZF + C⁻¹) a = FᵀWZ d for offsets and terms together, by preconditioned conjugate
// gradients. Z removes the best-fitting sky. An iteration's cost is linear in the detectors.
class TemplateSolver {
 public:
  explicit TemplateSolver(const Scan& scan, OffsetTemplate offset_template)
      : offsets(std::move(offset_template)), scan_(scan) {}

  OffsetTemplate offsets;

  struct Amplitudes {
    Tensor offsets;
    std::vector<double> terms;  // [term, group]
  };
  struct Update {
    Amplitudes step;
    double explained, residual;  // mean squares of the data
    Index iteration_count;
    bool has_converged;
  };

  // Solves for the step from `current`, so that repeating it removes the rounding errors.
  // `tolerance` is relative to the right-hand side.
  Update solve(TermTemplate terms, const LazySignal& data, const Amplitudes& current,
               double tolerance = 1e-5);

 private:
  const Scan& scan_;
  std::optional<CrossingMatrix> crossings_;  // of the offsets
};

}  // namespace skytape
