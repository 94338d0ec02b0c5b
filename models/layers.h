#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "autograd/parameters.h"
#include "ops/layer.h"

namespace skytape {

// A model lists its layers once, each as a weight and then a bias, and looks them up by index.
inline void add_layer(std::vector<ParameterSpec>& specs, const std::string& name,
                      const Shape& weight, Index output_count, float initial_rms) {
  specs.push_back({name + ".weight", weight, initial_rms});
  specs.push_back({name + ".bias", {output_count}, 0});
}

inline Layer get_layer(const Parameters& parameters, Index index) {
  return {parameters[2 * index], parameters[2 * index + 1]};
}

// He initialisation, which preserves the signal's variance through a layer and its ReLU.
inline float compute_he_rms(Index fan_in) { return std::sqrt(2 / static_cast<float>(fan_in)); }

}  // namespace skytape
