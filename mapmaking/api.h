#pragma once

// SRoll3 map-making: one function for each command. Parameters mean what that command's options
// do. Every function throws InputError for invalid input.

#include <variant>

#include "autograd/execution.h"
#include "mapmaking/rings/detector_reader.h"
#include "mapmaking/simulation/simulator.h"
#include "mapmaking/splits.h"
#include "mapmaking/tod/tod_reader.h"
#include "models/training_result.h"
#include "sky/angular_spectrum.h"

namespace skytape {

// A ring file, a list of Planck's files or one detector's arrays; or time-ordered data, whose files
// may hold many detectors.
using DetectorArrays = std::variant<RingArrays, TimestreamArrays>;
using DetectorInput = Input<DetectorArrays>;
bool is_time_ordered(const DetectorInput& input);

// The observations to use.
struct ScanParameters {
  std::vector<DetectorInput> rings;
  TodOptions tod;
  RingSelection selection;
  std::vector<RingInput> subtract;  // a known signal: one for all detectors, or one each
  SkyMapInput mask;                 // pixels under 0.5 are mapped but not fitted
};

struct SkyMapParameters {
  ScanParameters scan;
  SkyMapOptions options{.method = SkyMethod::kAuto};
  RingInput sidelobe_template;
  std::vector<SkyMapInput> sky_templates;
  std::string model;                 // the path of a decoder whose weights stay fixed
  std::optional<double> map_weight;  // of a constraint towards `reference_map`
  SkyMapInput reference_map;         // "zero" for data with no sky
  std::optional<Split> split;
  SplitSolution split_solution = SplitSolution::kSeparate;
  SkyMapInput fit_out;        // fitted out of each difference of splits
  SkyMapInput truth;          // if given, the summary scores the result against it
  bool with_removed = false;  // whether to return the removed signal
};

struct SkyMapProducts {
  SkyMaps maps;
  std::vector<Rings> removed;  // for each detector; every rank has a part, and needs the context
  SkyMap error;                // the map minus `truth`, without its mean
};

// A HEALPix map with side lobes and drifts removed.
Result<SkyMapProducts> make_sky_map(const Execution& execution, const SkyMapParameters& parameters);

enum class DecoderLoss : std::uint8_t { kCrossings, kDirect };

struct DecoderParameters {
  ScanParameters scan;
  DecoderFitOptions fit;
  std::optional<DecoderLoss> loss;   // direct by default if one of the next two is given
  std::vector<double> phase_shifts;  // from, to and step, in degrees
  RingInput augment_against;         // a detector to subtract from each of the others
  double threshold = 0;              // smaller differences from it count as zero

  bool is_direct() const {
    return loss ? loss == DecoderLoss::kDirect : !phase_shifts.empty() || augment_against;
  }
};

Result<TrainingResult> train_decoder(const Execution& execution,
                                     const DecoderParameters& parameters);

struct RingSimulationParameters {
  RingSimulation simulation;
  Index detector_count = 1;
  SkyMapInput sky;             // a toy Galaxy if absent
  Input<ArrayView> sidelobes;  // a toy model if absent
};

// Returns a function that gives a detector's scan, whose observations are generated as they are
// read.
std::function<Rings(Index detector)> make_ring_simulator(
    const Execution& execution, const RingSimulationParameters& parameters);

struct SpectrumParameters {
  SkyMapInput map;
  std::string hdu;                   // the map's table in its file; the first if empty
  SkyMapInput minus, fit_out, mask;  // applied in this order
  bool remove_mean = false;
  std::optional<Index> lmax;  // 3 Nside - 1 if absent
};

// The angular power spectrum of a HEALPix map.
Result<AngularSpectrum> measure_spectrum(const SpectrumParameters& parameters);

}  // namespace skytape
