#pragma once

#include "massmap/linear/mode_power.h"
#include "massmap/linear/shear_field.h"
#include "ops/noise.h"
#include "ops/solvers/conjugate_gradients.h"

namespace skytape {

// Sufficient for a method that uses the Wiener map as its initial estimate.
inline const SolverOptions kCoarseSolve{.tolerance = 1e-3};

// The minimum of ‖γ - Aκ‖² / Σ + ‖κ‖² / P, for each map of a batch. Map i takes the spectrum
// i % power.item_count(), here and below.
class Wiener {
 public:
  Wiener(const ShearField& field, const ModePower& power);
  Solution operator()(const Tensor& gamma, SolverOptions options = {}) const;

 private:
  Wiener(const ShearField& field, const Tensor& whitening);

  const ShearField& field_;
  Tensor excess_weight_;
  FourierFilter to_kappa_, to_shear_;
};

// Gaussian skies of one spectrum, and their shear under the field's mask and noise.
class GaussianSkySampler {
 public:
  struct Sample {
    Tensor kappa, gamma;
  };

  GaussianSkySampler(const ShearField& field, const ModePower& power);
  Sample operator()(const RandomStreams& randoms) const;

 private:
  const ShearField& field_;
  FourierFilter colouring_filter_;
};

}  // namespace skytape
