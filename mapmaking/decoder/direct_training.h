#pragma once

#include <optional>
#include <vector>

#include "base/progress.h"
#include "mapmaking/decoder/decoder_options.h"
#include "models/training_result.h"

namespace skytape {

// The pre-training set of a decoder: every file at every shift.
struct DirectTrainingData {
  std::vector<Rings> examples;  // side lobes alone, unless there is a reference
  std::vector<double> shifts_degrees{0};
  std::optional<Rings> reference;  // a detector that sees the same sky, subtracted cell by cell
  double threshold = 0;            // smaller differences from it count as zero
};

// Minimises Σ w (m - f)², which on a grid is the error in each cell's weighted mean.
TrainingResult train_directly(Context& context, const DirectTrainingData& data,
                              const DecoderOptions& options, Random random,
                              const Progress& progress = ignore_progress);

}  // namespace skytape
