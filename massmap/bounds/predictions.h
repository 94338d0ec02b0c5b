#pragma once

// Calibrated bounds for maps that any other program made.

#include "massmap/bounds/calibration_run.h"
#include "massmap/results/mass_map_result.h"

namespace skytape {

// KAPPA in any format of convergence maps. A FITS file may add LOWER and UPPER, and MASK.
MassMaps read_predictions(const KappaInput& input, std::optional<double> pixel_arcmin);

// `truth` holds the true map of each prediction.
CalibrationResult calibrate_predictions(const MassMaps& predictions, const KappaDataset& truth,
                                        const CoverageOptions& guarantee,
                                        const Progress& progress = ignore_progress);

// The predictions, centred on the observed pixels, with calibrated bounds.
MassMaps apply_calibration(const MassMaps& predictions, const std::string& source,
                           const Calibration& calibration);

}  // namespace skytape
