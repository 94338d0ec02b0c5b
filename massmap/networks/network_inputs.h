#pragma once

#include "massmap/linear/mode_power.h"
#include "massmap/linear/shear_field.h"

namespace skytape {

// Estimates of κ and the likelihood's derivatives there, in units that keep a network's inputs near
// one for any sky and survey. With w̄ the local weight, s the signal's rms and e Wiener's rms error:
struct NetworkInputs {
  static constexpr Index kFeatureCount = 4;

  Tensor estimate;  // κ / s
  Tensor gradient;  // Aᵀ Σ⁻¹ (γ - Aκ) / √w̄, whose noise is about white and of unit size
  Tensor depth;     // √(Σ⁻¹ / w̄)
  Tensor coupling;  // Σ⁻¹ e / √w̄: a change δ e of κ changes the gradient by -Aᵀ coupling A δ
  Tensor features;  // [n, 4]: logarithms of the pixel size, s, s √w̄ and e √w̄
  Tensor error;     // [n]: e
};

NetworkInputs compute_network_inputs(const ShearField& field, const Tensor& kappa,
                                     const ModePower& power);

// The noise of a survey in one square arcminute, which is σ_e / √density.
double compute_depth(const ShearField& field, Index survey_index = 0);

}  // namespace skytape
