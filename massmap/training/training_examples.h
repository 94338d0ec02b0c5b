#pragma once

// The training examples of each model kind.

#include "massmap/networks/network_inputs.h"
#include "massmap/simulation/sky_source.h"
#include "massmap/training/training.h"
#include "ops/noise.h"

namespace skytape {

// A denoiser's examples are the skies themselves. The others are simulated observations of them:
// one survey for all, or one for each.
ExampleBatch make_denoiser_examples(const SkyBatch& skies);
ExampleBatch make_observed_examples(const TrainingConfig& config, const SkyBatch& skies,
                                    std::span<const ShearMaps> surveys,
                                    const RandomStreams& randoms);

// A batch of a MapNetwork's examples.
struct NetworkBatch {
  explicit NetworkBatch(const Batch& batch);

  NetworkInputs inputs;
  Tensor error;       // the truth minus the estimate, in units of NetworkInputs::error
  Tensor importance;  // of each pixel's error
};

}  // namespace skytape
