#include "mapmaking/api.h"

#include "io/signal_unit.h"
#include "io/system/files.h"
#include "mapmaking/decoder/direct_training.h"
#include "mapmaking/prepare_scan.h"

namespace skytape {
namespace {

std::optional<SkyMap> read_optional_map(const SkyMapInput& input) {
  return input ? std::optional(read_sky_map(input)) : std::nullopt;
}

std::optional<SkyMap> read_optional_mask(const SkyMapInput& input) {
  return input ? std::optional(read_mask(input)) : std::nullopt;
}

// The known signal is interpolated in ring number and phase, so its rows need not be the data's.
void subtract_known_signal(const Rings& known, Rings& rings) {
  require_same_unit(known.unit, known.source, rings.unit, rings.source);
  Context host;
  const auto signal = std::make_shared<const SidelobeTemplate>(host, known);
  rings.read = [signal, source = rings.source, read = rings.read](Index index, RingBatch& batch) {
    read(index, batch);
    const auto [numbers, position] = index_rings(batch);
    const auto [first, last] = signal->get_ring_range();
    std::vector<TemplateLine> lines;
    for (const Index number : numbers) {
      require(number >= first && number <= last,
              "{}: has rings {} to {}, but `subtract` needs ring {} of {}", signal->source(), first,
              last, number, source);
      lines.push_back(signal->find_line(number));
    }
    const TemplateView view = signal->get_view();
    for (Index i = 0; i < batch.size(); ++i) {
      batch.signal[i] -=
          signal->mean() + signal->rms() * view.read(lines[position[i]], batch.phase[i]);
    }
  };
}

template <class Arrays>
Input<Arrays> narrow_input(const DetectorInput& input) {
  return input.arrays ? Input<Arrays>(std::get<Arrays>(*input.arrays), input.name)
                      : Input<Arrays>(input.name);
}

// Rings are already in pixels, so `nside` and `coordsys` can only confirm their grid.
OpenedDetectors open_ring_inputs(const ScanParameters& scan) {
  const TodOptions& tod = scan.tod;
  require(!tod.spin_period_seconds && !tod.orbital_dipole && tod.components.empty(),
          "{}: holds rings, but `spin_period_seconds`, `orbital_dipole` and `components` apply "
          "only to time-ordered data",
          scan.rings.front().name);
  OpenedDetectors opened;
  for (const DetectorInput& input : scan.rings) {
    const Rings& rings =
        opened.detectors.emplace_back(read_detector(narrow_input<RingArrays>(input)));
    require(tod.nside.value_or(rings.grid.nside) == rings.grid.nside,
            "{}: has NSIDE {}, which `nside` cannot change", rings.source, rings.grid.nside);
    require(!tod.frame || kFrames.get_name(*tod.frame) == rings.grid.frame,
            "{}: has COORDSYS '{}', which `coordsys` cannot change", rings.source,
            rings.grid.frame);
  }
  return opened;
}

OpenedDetectors open_detectors(const ScanParameters& scan) {
  require(!scan.rings.empty(), "`rings` needs at least one input");
  std::vector<TodInput> tod_inputs;
  const bool is_tod = is_time_ordered(scan.rings.front());
  for (const DetectorInput& input : scan.rings) {
    if (!input.arrays && is_tod && !is_time_ordered(input)) require_readable(input.name);
    require(is_time_ordered(input) == is_tod,
            "only one of {} and {} is time-ordered data; map them separately",
            scan.rings.front().name, input.name);
    if (is_tod) tod_inputs.push_back(narrow_input<TimestreamArrays>(input));
  }
  OpenedDetectors opened = is_tod ? read_tod(tod_inputs, scan.tod) : open_ring_inputs(scan);
  std::vector<Rings>& detectors = opened.detectors;
  const std::vector<RingInput>& subtract = scan.subtract;
  require(subtract.size() <= 1 || subtract.size() == detectors.size(),
          "`subtract` needs one file, or one for each of the {} detectors, but got {}",
          detectors.size(), subtract.size());
  apply_selection(scan.selection, detectors);
  for (std::size_t d = 0; d < detectors.size() && !subtract.empty(); ++d) {
    subtract_known_signal(read_detector(subtract[d % subtract.size()]), detectors[d]);
  }
  return opened;
}

PreparedScan load_scan(const Execution& execution, const ScanParameters& scan,
                       const SkyMapOptions& options) {
  auto [detectors, details] = open_detectors(scan);
  PreparedScan prepared = prepare_scan(
      execution.context, std::move(detectors), [&] { return read_optional_mask(scan.mask); },
      options, execution.logger.make_progress());
  prepared.details = details + prepared.details;
  return prepared;
}

Record describe_scan(const Scan& scan) {
  return {{"nside", scan.grid.nside},
          {"rings", std::ssize(scan.rings)},
          {"observations", scan.total.observation_count},
          {"undefined_rows_dropped", scan.undefined_count},
          {"flagged_rows_dropped", scan.flagged_count},
          {"observed_pixels", scan.total.pixel_count}};
}

SkyMapOptions read_sky_map_options(Context& context, const SkyMapParameters& parameters) {
  SkyMapOptions options = parameters.options;
  if (!parameters.model.empty()) options.fit.model = read_safetensors(parameters.model);
  if (parameters.sidelobe_template) {
    options.lobes.emplace(context, read_detector(parameters.sidelobe_template));
  }
  for (const SkyMapInput& input : parameters.sky_templates) {
    options.sky_templates.push_back(read_sky_map(input));
  }
  if (parameters.map_weight) {
    const SkyMapInput& reference = parameters.reference_map;
    require(static_cast<bool>(reference),
            "`map_weight` needs `reference_map`: a map, or 'zero' for data with no sky");
    options.fit.constraint = {*parameters.map_weight, reference.name == "zero"
                                                          ? std::nullopt
                                                          : read_optional_map(reference)};
  }
  return options;
}

std::vector<double> expand_phase_shifts(const std::vector<double>& range) {
  if (range.empty()) return {0};
  require(range.size() == 3 && range[2] > 0 && range[1] >= range[0] &&
              range[1] - range[0] <= 1000 * range[2],
          "`phase_shifts` takes FROM:TO:STEP, rising in at most 1000 steps");
  std::vector<double> shifts(static_cast<std::size_t>((range[1] - range[0]) / range[2] + 1.000001));
  for (std::size_t i = 0; i < shifts.size(); ++i) {
    shifts[i] = range[0] + range[2] * static_cast<double>(i);
  }
  return shifts;
}

}  // namespace

bool is_time_ordered(const DetectorInput& input) {
  return input.arrays ? std::holds_alternative<TimestreamArrays>(*input.arrays)
                      : is_tod_path(input.name);
}

Result<SkyMapProducts> make_sky_map(const Execution& execution,
                                    const SkyMapParameters& parameters) {
  const auto& [context, random, logger] = execution;
  const auto options = std::make_shared<SkyMapOptions>(read_sky_map_options(context, parameters));
  const std::optional<SkyMap> truth =
      parameters.truth ? std::optional(read_stokes_map(parameters.truth)) : std::nullopt;
  const SplitOptions split{parameters.split.value_or(Split()), parameters.split_solution,
                           read_optional_map(parameters.fit_out)};
  const auto prepared =
      std::make_shared<PreparedScan>(load_scan(execution, parameters.scan, *options));
  const Scan& scan = prepared->scan;
  if (truth) require_comparable(*truth, scan.grid, scan.unit, scan.source);
  if (parameters.split) check_split(scan, split);

  SkyResult fit = make_map(context, scan, *options, random, logger.make_progress());
  SplitMaps splits = parameters.split ? make_split_maps(context, scan, fit, *options, split, random,
                                                        logger.make_progress())
                                      : SplitMaps();
  Result<SkyMapProducts> result{{{std::move(fit.map), std::move(splits.maps), fit.losses}}};
  auto& [products, summary, keywords] = result;
  for (Index d = 0; parameters.with_removed && d < scan.detector_count; ++d) {
    Rings& removed = products.removed.emplace_back(export_rings(scan, fit.correction, d));
    // The correction is evaluated lazily, from the scan and the options.
    removed.read = [prepared, options, read = removed.read](Index index, RingBatch& batch) {
      read(index, batch);
    };
  }
  if (!context.ranks().is_root()) return result;

  const bool converged = fit.converged && splits.converged;
  warn_unless_converged(execution, converged);
  const std::string method = kSkyMethods.get_name(options->method);
  keywords = {{"METHOD", method}, {"CONVERGE", converged}};
  summary = Record{{"method", method}} + describe_scan(scan) + prepared->details;
  if (options->method == SkyMethod::kAuto) {
    summary.emplace_back("decoder_fitted", !fit.losses.empty());
  }
  summary = summary + fit.details + Record{{"converged", converged}};
  if (parameters.scan.mask) {
    summary.emplace_back("mask_column", read_map_column_name(parameters.scan.mask));
  }
  if (truth) {
    products.error = subtract_mean(subtract_maps(products.maps.map, *truth));
    summary.emplace_back("rms_error", compute_rms(products.error.values));
    if (products.error.is_polarised()) {
      summary.emplace_back("rms_error_q", compute_rms(products.error.q));
      summary.emplace_back("rms_error_u", compute_rms(products.error.u));
    }
  }
  return result;
}

Result<TrainingResult> train_decoder(const Execution& execution,
                                     const DecoderParameters& parameters) {
  const auto& [context, random, logger] = execution;
  if (parameters.is_direct()) {
    DirectTrainingData data{.shifts_degrees = expand_phase_shifts(parameters.phase_shifts),
                            .threshold = parameters.threshold};
    data.examples = open_detectors(parameters.scan).detectors;
    if (parameters.augment_against) data.reference = read_detector(parameters.augment_against);
    const TrainingResult trained =
        train_directly(context, data, parameters.fit.decoder, random, logger.make_progress());
    return {trained, context.ranks().is_root() ? trained.summarise() : Record()};
  }
  const SkyMapOptions options{.method = SkyMethod::kDecoder, .fit = parameters.fit};
  const Scan scan = load_scan(execution, parameters.scan, options).scan;
  const SkyResult fit = make_map(context, scan, options, random, logger.make_progress());
  if (!context.ranks().is_root()) return {};
  warn_unless_converged(execution, fit.converged);
  const TrainingResult trained{fit.model, fit.losses};
  return {trained,
          describe_scan(scan) + trained.summarise() + Record{{"converged", fit.converged}}};
}

std::function<Rings(Index)> make_ring_simulator(const Execution& execution,
                                                const RingSimulationParameters& parameters) {
  require(parameters.detector_count >= 1 && parameters.detector_count <= 64,
          "`detectors` must be from 1 to 64, not {}", parameters.detector_count);
  RingSimulation simulation = parameters.simulation;
  if (parameters.sky) {
    simulation.sky =
        simulation.is_polarised ? read_stokes_map(parameters.sky) : read_sky_map(parameters.sky);
  }
  if (parameters.sidelobes) simulation.sidelobes = read_sidelobes(parameters.sidelobes);
  return [execution, simulation = std::move(simulation)](Index detector) {
    return simulate_rings(simulation, detector, execution.random, execution.logger.make_progress());
  };
}

Result<AngularSpectrum> measure_spectrum(const SpectrumParameters& parameters) {
  SkyMap map = read_stokes_map(parameters.map, parameters.hdu);
  if (parameters.minus) map = subtract_maps(map, read_stokes_map(parameters.minus));
  if (parameters.fit_out) map = regress_out(std::move(map), read_sky_map(parameters.fit_out));
  const AngularSpectrum spectrum = compute_angular_spectrum(
      map, read_optional_mask(parameters.mask), parameters.lmax, parameters.remove_mean);
  Record summary{{"lmax", std::ssize(spectrum.power) - 1},
                 {"sky_fraction", spectrum.sky_fraction},
                 {"column", read_map_column_name(parameters.map, parameters.hdu)}};
  if (!spectrum.ee.empty()) {
    summary.emplace_back("polarised_sky_fraction", spectrum.polarised_sky_fraction);
  }
  if (parameters.mask) summary.emplace_back("mask_column", read_map_column_name(parameters.mask));
  return {spectrum, summary};
}

}  // namespace skytape
