#pragma once

// Makes calibrations.

#include "massmap/bounds/calibration_file.h"
#include "massmap/maps/kappa_dataset.h"
#include "massmap/methods/reconstructor.h"

namespace skytape {

struct CalibrationPlan {
  CoverageOptions guarantee;
  std::optional<KappaDataset> maps;  // if absent, mocks with the power of the survey's own shear
  std::optional<Index> count;        // all those maps if absent, or a mock count chosen by cost
};

struct CalibrationResult {
  Calibration calibration;
  Record coverage;  // on some of the calibration maps
};

// Accumulates Calibration::map_count maps, and computes the adjustment.
class CalibrationRun {
 public:
  CalibrationRun(Context& context, Calibration calibration);
  CalibrationRun(const CalibrationRun&) = delete;
  CalibrationRun& operator=(const CalibrationRun&) = delete;
  ~CalibrationRun() = default;

  // A checkpoint restores these vectors before `start`, and stores them after `download_state`.
  Checkpoint::Fields get_state();
  bool start(Index done_count = 0);  // false if the restored state has the wrong size
  void download_state();

  void add(const Prediction& prediction, const Tensor& truth);
  CalibrationResult finish();

 private:
  float* get_cached_maps();

  Context& context_;
  Calibration calibration_;
  Calibrator calibrator_;
  Index done_count_ = 0, cached_map_count_;
  MirroredArray<float> cache_;  // the centre, half-width and truth of each of the first maps
};

// For the reconstructor's method and survey. Only the root rank gets the result.
CalibrationResult calibrate(Reconstructor& reconstructor, const CalibrationPlan& plan,
                            Random random, const Progress& progress);

}  // namespace skytape
