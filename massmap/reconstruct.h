#pragma once

#include "massmap/bounds/calibration_run.h"
#include "massmap/results/mass_map_result.h"
#include "massmap/results/sign_check.h"

namespace skytape {

struct MassMapOptions {
  MethodOptions method;
  bool with_bounds = true;
  std::optional<Calibration> calibration;  // made by the plan if absent
  CalibrationPlan plan;
};

struct Reconstruction {
  MassMaps maps;
  std::optional<Calibration> calibration;
  SignCheck signs;
  bool converged = true;
  Record details;
};

// Only the root rank gets the result.
Reconstruction reconstruct(Context& context, const ShearMaps& shear, const MassMapOptions& options,
                           Random random, const Progress& progress = ignore_progress);

}  // namespace skytape
