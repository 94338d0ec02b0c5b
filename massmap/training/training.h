#pragma once

#include <optional>

#include "massmap/maps/kappa_dataset.h"
#include "massmap/maps/lensing_maps.h"
#include "massmap/methods/method_options.h"
#include "models/crop_training.h"

namespace skytape {

struct TrainingConfig {
  ModelKind kind = ModelKind::kUnrolled;
  std::optional<KappaDataset> maps;       // built-in mocks if absent
  double validation_fraction = 0.1;       // of those maps, taken from their end
  std::optional<PowerSpectrum> spectrum;  // of the mocks; random cosmologies if absent
  std::optional<ShearMaps> like;       // restricts the mask, noise and pixel size to this survey's
  std::optional<double> pixel_arcmin;  // restricts the pixel size alone
  std::optional<Index> crop;           // if absent, training.crop, limited by the map size
  CropTrainingOptions training;
  std::vector<Index> widths;
  Index unrolled_steps = 4;
  MethodOptions method;  // whose errors a variance model learns
};

struct TrainedModel {
  TensorFile file;
  TrainingRecord record;
};

TrainedModel train_model(Context& context, const TrainingConfig& config, Random random,
                         const Progress& progress = ignore_progress);

}  // namespace skytape
