#pragma once

// Trains an image network on random crops of a stream of examples.

#include <functional>
#include <vector>

#include "autograd/adam_functors.h"
#include "autograd/parameters.h"
#include "base/progress.h"

namespace skytape {

struct ExampleBatch {
  Tensor planes;   // [n, planes, h, w]; training applies random flips and rotations
  Tensor scalars;  // [n, k]
};

// Generates the examples with indices [first, first + count), all of the same shape.
using ExampleSource = std::function<ExampleBatch(Index first, Index count)>;

// This rank's items of a batch.
struct Batch {
  std::vector<Tensor> planes;  // each [n, crop, crop]
  Tensor scalars;              // [n, k]
  const AdamCounter* counter;  // for random numbers that differ from batch to batch
  Index first_item, global_batch_size;
};

struct CropTrainingOptions {
  Index steps = 5000;
  Index batch = 8;
  Index crop = 96;
  double learning_rate = 1.5e-3;

  void validate() const;
};

struct TrainingRecord {
  std::vector<float> losses;
  std::vector<Index> validation_steps;
  std::vector<float> validation_losses;
};

// Crops are sampled from a device-resident pool of examples, which is refilled during training. If
// `validation` is given, the parameters with the lowest validation loss are restored at the end.
// `loss` is a mean over items. Example generation and batch items are distributed among the ranks.
TrainingRecord train_on_crops(const Parameters& parameters,
                              const std::function<Tensor(const Batch&)>& loss,
                              const ExampleSource& training, const ExampleSource& validation,
                              const CropTrainingOptions& options, Random random,
                              const Progress& progress = ignore_progress);

}  // namespace skytape
