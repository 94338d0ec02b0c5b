#pragma once

// Weak-lensing mass mapping: one function for each command. Parameters mean what that command's
// options do. Every function throws InputError for invalid input.

#include "autograd/execution.h"
#include "massmap/catalogue/binning.h"
#include "massmap/reconstruct.h"
#include "massmap/simulation/mocks.h"
#include "massmap/training/training.h"
#include "models/training_result.h"

namespace skytape {

// A reconstruction method and the inputs that it reads.
struct MethodParameters {
  std::optional<MassMethod> method;   // by default that of `model`, or else unrolled
  std::string model, variance_model;  // paths; the shipped models if empty
  TableInput spectrum;                // columns ell and C_ell; fitted to the shear if absent
  MethodOptions settings;             // the numeric settings

  MethodOptions resolve_method() const;  // `settings` with the chosen method
  MethodOptions read_options() const;    // the same, with the models and the spectrum
};

struct MassMapParameters {
  ShearInput shear;
  TableInput catalogue;  // if given, it is binned and replaces `shear`
  BinOptions binning;    // its pixel size also applies to shear maps that state none
  MethodParameters method;
  bool no_bounds = false;
  std::optional<double> alpha;     // by default that of `calibration`, or else 0.05
  Input<Calibration> calibration;  // made according to `plan` if absent
  CalibrationPlan plan;
  KappaInput truth;  // if given, the summary scores the result against it
};

// The convergence and its calibrated bounds.
Result<Reconstruction> make_mass_map(const Execution& execution,
                                     const MassMapParameters& parameters);

// Shear maps and their noise from a catalogue of galaxies.
Result<ShearMaps> make_shear_maps(const Execution& execution, const TableInput& catalogue,
                                  const BinOptions& binning);

struct CalibrationParameters {
  std::vector<KappaInput> maps;        // independent true maps; mocks if empty
  ShearInput like;                     // the survey's mask and noise
  KappaInput predictions;              // another program's estimates of `maps`, instead of `like`
  std::optional<double> pixel_arcmin;  // for inputs that state none
  MethodParameters method;
  CalibrationPlan plan;
};

// A reusable calibration of one method's bounds on one survey.
Result<Calibration> make_calibration(const Execution& execution,
                                     const CalibrationParameters& parameters);

struct BoundsParameters {
  KappaInput predictions;
  Input<Calibration> calibration;  // made for such predictions
  KappaInput truth;                // if given, the summary scores the result against it
};

// Calibrated bounds on another program's maps.
Result<MassMaps> make_bounds(const BoundsParameters& parameters);

struct NetworkParameters {
  std::vector<KappaInput> maps;  // mocks if empty
  TableInput spectrum;           // of the mocks
  ShearInput like;               // restricts the training to this survey's mask and noise
  MethodParameters method;       // whose errors a variance model learns
  TrainingConfig config;
};

Result<TrainingResult> train_network(const Execution& execution,
                                     const NetworkParameters& parameters);

// Mock convergence maps, with `spectrum` if that is given.
Result<KappaMaps> simulate_kappa(const Execution& execution, KappaSimulationOptions simulation,
                                 const TableInput& spectrum = {});

struct ShearSimulationParameters {
  KappaInput kappa;
  ShearInput like;                     // the survey's field, mask and noise
  double density = 30;                 // galaxies per square arcminute, without `like`
  std::optional<double> pixel_arcmin;  // for inputs that state none
};

// Noisy shear maps of convergence maps.
Result<ShearMaps> simulate_shear(const Execution& execution,
                                 const ShearSimulationParameters& parameters);

}  // namespace skytape
