#pragma once

#include <vector>

#include "base/record.h"
#include "io/plot/plot.h"
#include "io/safetensors.h"

namespace skytape {

// A trained model, and its loss at each step.
struct TrainingResult {
  TensorFile model;
  std::vector<float> losses;

  // The header becomes metadata of the safetensors file.
  void write(const std::string& path, const Record& header) const;
  Record summarise() const;
};

LinePlot plot_losses(const std::vector<float>& losses);

}  // namespace skytape
