#pragma once

#include "base/progress.h"
#include "massmap/linear/shear_field.h"
#include "models/denoiser.h"

namespace skytape {

struct PlugAndPlayStep {
  double size;         // τ
  double noise_level;  // of the white noise in the denoiser's input
};

// For each survey. The fixed point weights the data by τ / (σ · level²), which is right where σ is
// typical.
std::vector<PlugAndPlayStep> compute_plug_and_play_steps(const ShearField& field);

// τ Σ^(-1/2).
Tensor compute_scaled_whitening(const ShearField& field, std::span<const PlugAndPlayStep> steps);

// The denoiser's noise level and pixel size for each survey: [surveys, 2].
Tensor upload_noise_levels(const ShearField& field, std::span<const PlugAndPlayStep> steps);

// Forward-backward with a denoiser for the proximal step: κ ← D(κ + τ Aᵀ Σ^(-1/2) (γ - Aκ)).
// That weighting makes D's input noise white, so one D is valid for every mask and noise map.
class PlugAndPlay {
 public:
  PlugAndPlay(const ShearField& field, const Denoiser& denoiser,
              std::span<const PlugAndPlayStep> steps, Index iteration_count);

  // Only the map minus `baseline` is denoised.
  Tensor operator()(const Tensor& baseline, const Progress& progress) const;

 private:
  const ShearField& field_;
  const Denoiser& denoiser_;
  Tensor whitening_;
  Tensor damping_;
  Tensor noise_;
  Index iteration_count_;
};

}  // namespace skytape
