#include "massmap/api.h"

#include "massmap/bounds/predictions.h"
#include "massmap/results/noise_check.h"
#include "massmap/results/prior_check.h"
#include "massmap/results/scores.h"
#include "massmap/simulation/surveys.h"

namespace skytape {
namespace {

// Each function has its own random stream, so that one seed can serve all of them.
enum RandomStream : std::int8_t {
  kSurveyStream = -1,
  kShearStream = -2,
  kMappingStream = -3,
  kTrainingStream = -4
};

Record describe_field(const Cube& maps, const Geometry& geometry) {
  return {{"maps", maps.count},
          {"width", maps.width},
          {"height", maps.height},
          {"pixel_arcmin", geometry.pixel_arcmin}};
}

// The parameters that change the suspect signs, given the flips that a catalogue already had.
std::string format_flip_advice(std::array<bool, 2> needs_flip,
                               std::optional<std::array<bool, 2>> applied_flips) {
  const auto [is_e1_flipped, is_e2_flipped] = applied_flips.value_or(std::array{false, false});
  std::string added;
  if (needs_flip[0] && !is_e1_flipped) added += " `flip_e1`";
  if (needs_flip[1]) added += is_e2_flipped ? " `no_flip_e2`" : " `flip_e2`";
  std::string advice = added.empty() ? "" : " with" + added;
  if (needs_flip[0] && is_e1_flipped) {
    advice += added.empty() ? " without `flip_e1`" : " and without `flip_e1`";
  }
  if (applied_flips || advice.empty()) return advice;
  return fmt::format("{} on the catalogue, or with {} negated", advice,
                     !needs_flip[1] ? "G1" : (needs_flip[0] ? "G1 and G2" : "G2"));
}

Record report_signs(const Logger& logger, const SignCheck& signs, const BinnedCatalogue& input) {
  const std::string verdict = signs.diagnosis + format_flip_advice(signs.needs_flip, input.flips);
  if (signs.is_suspect) {
    logger.warn(fmt::format("{}: of the shear's two signs, {}", input.shear.source, verdict));
  }
  return {{"e_over_b", signs.e_over_b}, {"skewness", signs.skewness}, {"signs", verdict}};
}

MassMapOptions read_mass_map_options(const MassMapParameters& parameters) {
  MassMapOptions options{.method = parameters.method.read_options(),
                         .with_bounds = !parameters.no_bounds,
                         .plan = parameters.plan};
  double& alpha = options.plan.guarantee.alpha;
  alpha = parameters.alpha.value_or(alpha);
  if (!parameters.calibration) return options;
  const Calibration& calibration =
      options.calibration.emplace(Calibration::read(parameters.calibration));
  require(!parameters.alpha || std::abs(alpha - calibration.guarantee.alpha) < 1e-9,
          "{}: was made for `alpha` {}, not {}", calibration.source, calibration.guarantee.alpha,
          alpha);
  return options;
}

BinnedCatalogue read_or_bin_shear(const Execution& execution, const MassMapParameters& parameters) {
  if (parameters.catalogue) {
    return bin_catalogue(parameters.catalogue, parameters.binning,
                         execution.logger.make_progress());
  }
  BinnedCatalogue input{read_shear(parameters.shear, parameters.binning.pixel_arcmin)};
  input.details = {{"extreme_pixels_masked", input.shear.placeholder_count}};
  if (const auto warning = check_noise(execution.context, input.shear, !parameters.no_bounds)) {
    execution.logger.warn(*warning);
  }
  return input;
}

std::optional<KappaMaps> read_truth(const KappaInput& input, const Cube& maps,
                                    const Geometry& geometry, const std::string& source) {
  if (!input) return std::nullopt;
  KappaMaps truth = read_kappa(input, geometry.pixel_arcmin);
  require_truth_shape(truth, maps, source);
  return truth;
}

CalibrationResult run_calibration(const Execution& execution,
                                  const CalibrationParameters& parameters) {
  require(parameters.like || parameters.predictions,
          "give the survey with `like`, or another program's maps with `predictions`");
  if (parameters.predictions) {
    require(!parameters.maps.empty(), "`predictions` needs `maps`, the true map of each");
    const MassMaps predictions = read_predictions(parameters.predictions, parameters.pixel_arcmin);
    return calibrate_predictions(predictions,
                                 KappaDataset(parameters.maps, predictions.geometry.pixel_arcmin),
                                 parameters.plan.guarantee, execution.logger.make_progress());
  }
  const ShearMaps survey = read_shear(parameters.like, parameters.pixel_arcmin);
  CalibrationPlan plan = parameters.plan;
  if (!parameters.maps.empty()) plan.maps.emplace(parameters.maps, survey.geometry.pixel_arcmin);
  Reconstructor reconstructor(execution.context, survey, parameters.method.read_options());
  return calibrate(reconstructor, plan, execution.random.make_stream(kMappingStream).make_stream(0),
                   execution.logger.make_progress());
}

}  // namespace

MethodOptions MethodParameters::resolve_method() const {
  MethodOptions options = settings;
  if (method || !model.empty()) {
    options.method = method ? *method : infer_method(read_safetensors(model));
  }
  return options;
}

MethodOptions MethodParameters::read_options() const {
  MethodOptions options = resolve_method();
  require(model.empty() || options.uses_model(), "`model` applies only to a method with a network");
  if (!model.empty()) options.model = read_safetensors(model);
  if (!variance_model.empty()) options.variance_model = read_safetensors(variance_model);
  if (spectrum) options.spectrum = PowerSpectrum::read(spectrum);
  return options;
}

Result<Reconstruction> make_mass_map(const Execution& execution,
                                     const MassMapParameters& parameters) {
  const auto& [context, random, logger] = execution;
  const MassMapOptions options = read_mass_map_options(parameters);
  const BinnedCatalogue input = read_or_bin_shear(execution, parameters);
  const ShearMaps& shear = input.shear;
  if (shear.placeholder_count > 0) {
    logger.warn(fmt::format("{}: {} pixels have a huge SIGMA, and are masked", shear.source,
                            shear.placeholder_count));
  }
  if (options.method.spectrum) {
    check_prior_spectrum(shear, *options.method.spectrum, parameters.method.spectrum.name,
                         options.with_bounds);
  }
  const auto truth = read_truth(parameters.truth, shear.g1, shear.geometry, shear.source);

  Reconstruction result = reconstruct(context, shear, options, random.make_stream(kMappingStream),
                                      logger.make_progress());
  if (!context.ranks().is_root()) return {};
  warn_unless_converged(execution, result.converged);
  const std::string method = kMassMethods.get_name(options.method.method);
  const Record summary = Record{{"method", method}} +
                         describe_field(result.maps.kappa, shear.geometry) + input.details +
                         report_signs(logger, result.signs, input) + result.details +
                         Record{{"converged", result.converged}} +
                         (truth ? result.maps.compute_scores(*truth) : Record());
  const Record keywords = Record{{"METHOD", method}, {"CONVERGE", result.converged}} +
                          (result.calibration ? result.calibration->make_keywords() : Record());
  return {std::move(result), summary, keywords};
}

Result<ShearMaps> make_shear_maps(const Execution& execution, const TableInput& catalogue,
                                  const BinOptions& binning) {
  BinnedCatalogue binned = bin_catalogue(catalogue, binning, execution.logger.make_progress());
  const Record summary = describe_field(binned.shear.g1, binned.shear.geometry) + binned.details +
                         report_signs(execution.logger, check_signs(binned.shear), binned);
  return {std::move(binned.shear), summary};
}

Result<Calibration> make_calibration(const Execution& execution,
                                     const CalibrationParameters& parameters) {
  const auto [calibration, coverage] = run_calibration(execution, parameters);
  return {calibration,
          Record{{"method", calibration.method}} + calibration.make_summary() + coverage,
          calibration.make_file_keywords()};
}

Result<MassMaps> make_bounds(const BoundsParameters& parameters) {
  const Calibration calibration = Calibration::read(parameters.calibration);
  const std::string& source = parameters.predictions.name;
  MassMaps maps = apply_calibration(
      read_predictions(parameters.predictions, calibration.survey.geometry.pixel_arcmin), source,
      calibration);
  const auto truth = read_truth(parameters.truth, maps.kappa, calibration.survey.geometry, source);
  const Record summary = describe_field(maps.kappa, maps.geometry) + calibration.make_summary() +
                         (truth ? maps.compute_scores(*truth) : Record());
  return {std::move(maps), summary, calibration.make_keywords()};
}

Result<TrainingResult> train_network(const Execution& execution,
                                     const NetworkParameters& parameters) {
  TrainingConfig config = parameters.config;
  config.method = parameters.method.read_options();
  if (parameters.spectrum) config.spectrum = PowerSpectrum::read(parameters.spectrum);
  if (parameters.like) config.like = read_shear(parameters.like, config.pixel_arcmin);
  if (!parameters.maps.empty()) {
    config.maps.emplace(parameters.maps,
                        config.like ? config.like->geometry.pixel_arcmin : config.pixel_arcmin);
  }
  const auto [file, record] =
      train_model(execution.context, config, execution.random.make_stream(kTrainingStream),
                  execution.logger.make_progress());
  if (!execution.context.ranks().is_root()) return {};
  Result<TrainingResult> result{{file, record.losses}};
  result.summary = result.value.summarise();
  const std::vector<float>& losses = record.validation_losses;
  if (const auto best = std::ranges::min_element(losses); best != losses.end()) {
    result.summary.emplace_back("validation_loss", static_cast<double>(*best));
    result.summary.emplace_back("kept_step", record.validation_steps[best - losses.begin()]);
  }
  return result;
}

Result<KappaMaps> simulate_kappa(const Execution& execution, KappaSimulationOptions simulation,
                                 const TableInput& spectrum) {
  if (spectrum) simulation.spectrum = PowerSpectrum::read(spectrum);
  KappaMaps maps = simulate_kappa(execution.context, simulation, execution.random,
                                  execution.logger.make_progress());
  const Record summary = describe_field(maps.kappa, maps.geometry);
  return {std::move(maps), summary};
}

Result<ShearMaps> simulate_shear(const Execution& execution,
                                 const ShearSimulationParameters& parameters) {
  std::optional<ShearMaps> survey;
  if (parameters.like) survey = read_shear(parameters.like, parameters.pixel_arcmin);
  const KappaMaps maps = read_kappa(
      parameters.kappa, survey ? survey->geometry.pixel_arcmin : parameters.pixel_arcmin);
  if (!survey) {
    survey =
        make_mock_survey(maps, parameters.density, execution.random.make_stream(kSurveyStream));
  }
  ShearMaps shear =
      simulate_shear(execution.context, maps, *survey, execution.random.make_stream(kShearStream));
  const Record summary = describe_field(shear.g1, shear.geometry);
  return {std::move(shear), summary};
}

}  // namespace skytape
