#pragma once

#include <optional>

#include "base/progress.h"
#include "mapmaking/decoder/decoder_options.h"
#include "mapmaking/decoder/fit_loss.h"
#include "mapmaking/templates/template_fit.h"

namespace skytape {

struct DecoderFitOptions {
  DecoderOptions decoder;
  std::optional<TensorFile> model;  // if given, its weights stay fixed and only the inputs train
  InterpolationKind interpolation = InterpolationKind::kConstant;
  std::optional<MapConstraint> constraint;
  bool prefers_gaussian_prior = false;  // see estimate_grid_priors
};

struct DecoderFit {
  TensorFile model;       // with the trained inputs and ring offsets
  LazySignal correction;  // excludes the linear fit's correction and `drift`
  LazySignal drift;       // along each ring; zero unless the noise has drifts
  std::vector<float> losses;
  bool converged;
};

// Trains a decoder and its inputs on the scan's crossings, and refines `linear` between rounds.
// `linear` must have its offset penalty set.
DecoderFit fit_decoder(Context& context, const Scan& scan, TemplateFit& linear,
                       const DecoderFitOptions& options, Random random,
                       const Progress& progress = ignore_progress);

}  // namespace skytape
