#include "commands/mapmaking/commands.h"

#include <filesystem>

#include "commands/framework/job.h"
#include "mapmaking/api.h"

namespace skytape {
namespace {

constexpr Choices<DecoderLoss, 2> kDecoderLosses{{"crossings", "direct"}};

// rings.fits, rings-2.fits, ...
std::string make_detector_path(std::filesystem::path path, Index detector) {
  if (detector == 0 || path.empty()) return path;
  return path.replace_filename(
      fmt::format("{}-{}{}", path.stem().string(), detector + 1, path.extension().string()));
}

// Returns --mask.
Option& declare_scan(Options& options, ScanParameters& scan) {
  options
      .add("RINGS", "", scan.rings,
           "For each detector, a ring file or a JSON file that names Planck's files; or TOAST "
           "volumes, litebird_sim directories or their HDF5 files")
      .mark_required();
  options.add("--nside", "N", scan.tod.nside, "HEALPix resolution, which time-ordered data need");
  options.add_choice("--coordsys", kFrames, scan.tod.frame,
                     "The frame of a map of time-ordered data; their own by default");
  options.add("--components", "NAME,...", scan.tod.components,
              "The time-ordered fields to sum; signal in TOAST and tod in litebird_sim by default");
  options.add(
      "--spin-period-seconds", "X", scan.tod.spin_period_seconds,
      "The duration of a ring of time-ordered data; from the boresight's motion by default");
  options.add_choice(
      "--orbital-dipole", kDipoleModes, scan.tod.orbital_dipole,
      "Where a file gives the velocity; auto, the default, subtracts it if the data hold it");
  options.add("--weights", "W,W,...", scan.selection.weights,
              "A factor on each detector's weights");
  options.add("--bad-rings", "FILE", scan.selection.bad_rings,
              "Ring numbers to drop, as text: one file, or one for each detector");
  options.add(
      "--subtract", "FILE", scan.subtract,
      "A ring file of a known signal, such as the orbital dipole: one, or one for each detector");
  options.add("--ring-step", "N", scan.selection.ring_step, "Keep every Nth ring");
  return options.add("--mask", "MAP", scan.mask,
                     "Exclude pixels under 0.5 from the fit, but not from the map");
}

void declare_architecture(Options& options, DecoderOptions& decoder) {
  options.add_choice("--arch", kDecoderArchs, decoder.arch,
                     "The decoder; 1d on crossings alone, else 2d-wide");
  options.add("--channels", "K", decoder.channels,
              "The decoder's width, up to 64; the architecture's own by default");
  options.add("--depth", "M", decoder.depth,
              "The decoder's stride-4 layers, up to 5; 3 by default");
}

// Returns --interpolation.
Option& declare_fit(Options& options, DecoderFitOptions& fit) {
  options.add("--epochs", "N", fit.decoder.epochs, "Passes over the data; by default up to 1000");
  return options.add_choice("--interpolation", kInterpolationKinds, fit.interpolation,
                            "From the decoder's cells to the observations");
}

struct SkyMapArguments : SkyMapParameters {
  std::optional<SkyMethod> method;
  std::string removed, error_plot, loss_plot;
};

Record run_skymap(Job& job, const SkyMapArguments& args) {
  const std::string error_plot = job.stage_plot(args.error_plot);
  const std::string loss_plot = job.stage_plot(args.loss_plot);
  std::vector<std::string> removed_paths;
  const auto stage_removed = [&](Index detector_count) {
    for (Index d = std::ssize(removed_paths); d < detector_count; ++d) {
      removed_paths.push_back(job.stage_output(make_detector_path(args.removed, d)));
    }
  };
  // The detectors of time-ordered data are known only once they are read.
  stage_removed(is_time_ordered(args.scan.rings.front()) ? 1 : std::ssize(args.scan.rings));
  const Execution execution = job.get_execution();
  auto [products, summary, keywords] = make_sky_map(execution, args);
  stage_removed(std::ssize(products.removed));
  for (Index d = 0; d < std::ssize(products.removed); ++d) {
    write_rings(removed_paths[d], products.removed[d], job.make_header(),
                execution.context.ranks());
  }
  if (!job.is_output_rank()) return {};
  const std::string method = kSkyMethods.get_name(args.options.method);
  job.save_plot(
      [&] { return plot_mollweide(products.maps.map, fmt::format("Sky map ({})", method)); });
  if (!loss_plot.empty()) write_png(loss_plot, plot_losses(products.maps.losses));
  if (!error_plot.empty()) {
    write_png(error_plot, plot_mollweide(products.error, fmt::format("Error left ({})", method)));
  }
  return job.save<SkyMaps>({std::move(products.maps), summary, keywords});
}

Action declare_skymap(Job& job) {
  using enum SkyMethod;
  const auto args = std::make_shared<SkyMapArguments>();
  Options& options = job.options();
  const auto has_decoder_option = [&options] {
    return std::ranges::any_of(
        split("arch channels depth epochs interpolation model map-weight plot-loss", " "),
        [&](std::string_view name) { return options.find(std::string(name)).is_given; });
  };
  const auto get_method = [=] {
    return args->method.value_or(has_decoder_option() ? kDecoder : kAuto);
  };
  const auto uses_decoder = [=] { return get_method() == kAuto || get_method() == kDecoder; };
  const auto trains_decoder = [=] { return uses_decoder() && args->model.empty(); };
  const auto has_fit = [=] { return get_method() != kBinned; };
  const std::string decoder_condition = "to `method` decoder or auto";
  job.enable_checkpoints();
  declare_scan(options, args->scan).add_condition("to methods that fit", has_fit);
  options
      .add_choice("--method", kSkyMethods, args->method,
                  "How to clean the map; a decoder's options imply decoder")
      .get_value = [=] { return Value(kSkyMethods.get_name(get_method())); };
  options.add("--template", "RINGS", args->sidelobe_template, "A model of the side lobes")
      .add_condition("to `method` template, or decoder or auto without `model`",
                     [=] { return get_method() == kTemplate || trains_decoder(); });
  options
      .add_flag("--fit-shift", args->options.fit_shift,
                "Fit the template's phase shift, as the decoder does")
      .add_condition("to `method` template", [=] { return get_method() == kTemplate; });
  options.add_flag("--fixed-gains", args->options.fixed_gains, "Do not fit the detectors' gains")
      .add_condition("to a fit of several detectors", [=] {
        return has_fit() && (args->scan.rings.size() > 1 ||
                             std::ranges::any_of(args->scan.rings, is_time_ordered));
      });
  options.add_choice(
      "--stokes", kStokes, args->options.stokes,
      "IQU by default where the input has polarisation angles and most pixels are solvable");
  options.add_group("to methods that fit", has_fit, [&] {
    options.add("--baseline-seconds", "X", args->options.baseline_seconds,
                "Fit baselines of this length to time-ordered data, in place of ring offsets");
    options.add("--sky-template", "MAP", args->sky_templates,
                "A map whose amplitude is fitted for each detector, for bandpass mismatch");
  });
  options.add_group(decoder_condition + " without `model`", trains_decoder,
                    [&] { declare_architecture(options, args->options.fit.decoder); });
  options.add_group(decoder_condition, uses_decoder, [&] {
    declare_fit(options, args->options.fit);
    options.add("--model", "FILE", args->model,
                "Keep this decoder's weights and retrain its inputs");
    options.add("--map-weight", "W", args->map_weight,
                "The weight of a constraint towards `reference_map`");
  });
  options
      .add("--reference-map", "MAP|zero", args->reference_map,
           "The target of that constraint; zero erases a real sky")
      .add_condition("with `map_weight`", [=] { return args->map_weight.has_value(); });
  options.add_choice("--split", kSplits, args->split,
                     "Add maps of these subsets, and their differences");
  options
      .add_choice("--split-solution", kSplitSolutions, args->split_solution,
                  "Fit each subset separately, or use one fit for all")
      .add_condition("with `split`, to methods that fit", [=] { return args->split && has_fit(); });
  options.add("--fit-out", "MAP", args->fit_out, "Fit this map out of each difference")
      .add_condition("with `split`", [=] { return args->split.has_value(); });
  options.add("--removed", "FILE", args->removed, "Write the removed signal as a ring file")
      .add_condition("to methods that fit", has_fit);
  options.add("--plot-loss", "FILE.png", args->loss_plot, "Plot the loss curve")
      .add_condition(decoder_condition, uses_decoder);
  options.add("--truth", "MAP", args->truth, "Score the result against this map");
  options.add("--plot-error", "FILE.png", args->error_plot, "Plot the result minus `truth`")
      .add_condition("with `truth`", [=] { return static_cast<bool>(args->truth); });
  return [=, &job] {
    args->options.method = get_method();
    args->options.force_decoder = has_decoder_option();
    args->with_removed = !args->removed.empty();
    return run_skymap(job, *args);
  };
}

Action declare_train_decoder(Job& job) {
  const auto args = std::make_shared<DecoderParameters>();
  const auto is_direct = [args] { return args->is_direct(); };
  job.enable_checkpoints();
  Options& options = job.options();
  declare_scan(options, args->scan).add_condition("to `loss` crossings", std::not_fn(is_direct));
  declare_architecture(options, args->fit.decoder);
  declare_fit(options, args->fit).add_condition("to `loss` crossings", std::not_fn(is_direct));
  options.add_choice(
      "--loss", kDecoderLosses, args->loss,
      "direct for files of side lobes alone, as `phase_shifts` and `augment_against` imply");
  options.add_group("to `loss` direct", is_direct, [&] {
    Option& shifts = options.add("--phase-shifts", "FROM:TO:STEP", args->phase_shifts,
                                 "Learn each file at these shifts, in degrees");
    shifts.set_from_text = [&shifts](const std::string& text) {
      std::string list = text;
      std::ranges::replace(list, ':', ',');
      std::any_cast<OptionSetter<std::vector<double>>>(shifts.setter)(
          parse_value<std::vector<double>>(list, "phase_shifts"), text);
    };
    options.add("--augment-against", "RINGS", args->augment_against,
                "Learn each file's difference from this detector");
  });
  options.add("--threshold", "X", args->threshold, "Smaller differences count as zero")
      .add_condition("with `augment_against`",
                     [args] { return static_cast<bool>(args->augment_against); });
  return [&job, args] {
    const auto result = train_decoder(job.get_execution(), *args);
    job.save_plot([&] { return plot_losses(result.value.losses); });
    return job.save(result);
  };
}

Record run_simulate_rings(Job& job, const RingSimulationParameters& args) {
  const auto simulate = make_ring_simulator(job.get_execution(), args);
  std::vector<std::string> paths(args.detector_count, job.staged_output());
  for (Index d = 1; d < args.detector_count; ++d) {
    paths[d] = job.stage_output(make_detector_path(job.output_path(), d));
  }
  Result<std::vector<DetectorObservations>> result;
  Index observation_count = 0;
  for (Index d = 0; d < args.detector_count; ++d) {
    const Rings rings = simulate(d);
    observation_count +=
        paths[d].empty()
            ? result.value.emplace_back(rings.make_keywords(), rings.unit, rings.read_all())
                  .observations.size()
            : write_rings(paths[d], rings, job.make_header());
    if (d > 0) continue;
    job.save_plot([&] {
      Context context;
      return plot_mollweide(sort_by_pixel(context, {rings}).bin_map(make_constant_signal(0)),
                            "Simulated rings, binned");
    });
  }
  result.summary = {{"nside", args.simulation.nside},
                    {"rings", args.simulation.ring_count},
                    {"observations", observation_count}};
  return job.save(std::move(result));
}

Action declare_simulate_rings(Job& job) {
  const auto args = std::make_shared<RingSimulationParameters>();
  RingSimulation& simulation = args->simulation;
  Options& options = job.options();
  options.add("--nside", "N", simulation.nside, "HEALPix resolution");
  options.add("--rings", "N", simulation.ring_count, "Rings in the mission");
  options.add("--sky", "MAP", args->sky, "A HEALPix map; a toy Galaxy by default");
  options.add("--sky-nside", "N", simulation.sky_nside,
              "Sample the sky on this finer grid, not at pixel centres");
  options.add_flag("--polarised", simulation.is_polarised,
                   "Add polarisation angles, and Q and U from the sky map or the toy Galaxy");
  options.add("--dipole", "X", simulation.dipole, "Add a solar dipole of this amplitude");
  options.add(
      "--spin-axes", "FILE", simulation.spin_axes,
      "Rows of ring number, ecliptic longitude and latitude; 2.4 years of a cycloid by default");
  options.add("--sidelobes", "IMAGE", args->sidelobes,
              "Rows span a year or `spin_axes`, and columns a turn; a toy model by default");
  options.add("--sidelobe-rms", "X", simulation.sidelobe_rms, "The side lobes' rms; 0 omits them");
  options.add("--phase-shift", "DEG", simulation.phase_shift_degrees,
              "Shift the side lobes to later phase");
  options.add("--noise", "RMS", simulation.noise, "White noise in one hit");
  options.add("--offsets", "RMS", simulation.offset_rms, "Ring offsets with a 1/f spectrum");
  options.add("--spins-per-ring", "N", simulation.spins_per_ring, "Turns that each ring averages");
  options.add("--knee", "X", simulation.knee,
              "The knee frequency of 1/f noise, in cycles per spin");
  options.add("--alpha", "X", simulation.alpha, "The spectral slope of the 1/f noise")
      .add_condition("with `knee`", [args] { return args->simulation.knee > 0; });
  options.add("--glitch-rate", "X", simulation.glitch_rate,
              "The fraction of observations with a glitch");
  options.add("--jumps", "N", simulation.jump_count,
              "Steps of the zero level, of 5 times the noise in rms");
  options.add("--detectors", "N", args->detector_count,
              "Detectors, whose files are FILE.fits, FILE-2.fits and so on");
  options.add_group(
      "with several `detectors`", [args] { return args->detector_count > 1; },
      [&] {
        options.add("--gain-error", "RMS", simulation.gain_error,
                    "The gain error of each detector but the first");
        options.add("--bandpass-error", "RMS", simulation.bandpass_error,
                    "The error of their response to the sky, but not to the dipole");
      });
  return [&job, args] { return run_simulate_rings(job, *args); };
}

Action declare_spectrum(Job& job) {
  const auto args = std::make_shared<SpectrumParameters>();
  Options& options = job.options();
  options.add("MAP", "", args->map, "A HEALPix map; with Q and U, EE, BB and TE are added")
      .mark_required();
  options.add("--hdu", "NAME", args->hdu, "The map's table, such as DIFF1_2; the first by default");
  options.add("--minus", "MAP", args->minus, "Subtract this map first");
  options.add("--fit-out", "MAP", args->fit_out, "Then fit this map and a constant out");
  options.add("--mask", "MAP", args->mask, "Multiply by this map");
  options.add_flag("--remove-mean", args->remove_mean,
                   "Subtract the mean, which a mask would spread to other multipoles");
  options.add("--lmax", "N", args->lmax, "The last multipole; 3 Nside - 1 by default");
  return [&job, args] {
    const auto result = measure_spectrum(*args);
    job.save_plot([&] {
      Curve curve;
      for (std::size_t ell = 1; ell < result.value.power.size(); ++ell) {
        curve.x.push_back(static_cast<double>(ell));
        curve.y.push_back(result.value.power[ell] / result.value.sky_fraction);
      }
      return LinePlot{
          "Angular power spectrum", "multipole", "power / sky fraction", {curve}, true, true};
    });
    return job.save(result);
  };
}

}  // namespace

std::vector<Command> list_mapmaking_commands() {
  return {
      {"s3data", "simulate-rings", "Simulate a Planck-like scan with side lobes and noise",
       "--nside 64 --rings 2048 -o rings.fits", declare_simulate_rings},
      {"s3data", "spectrum", "Measure a HEALPix map's angular power spectrum",
       "map.fits --minus other.fits --mask mask.fits -o cl.txt", declare_spectrum},
      {"s3train", "decoder", "Train a decoder on a scan's crossings, or on templates for transfer",
       "template.fits --loss direct --phase-shifts 0:20:2 -o decoder.safetensors",
       declare_train_decoder},
      {"s3infer", "skymap",
       "Make a HEALPix map from rings or time-ordered data, with the side lobes removed",
       "rings.fits -o map.fits --plot map.png", declare_skymap}};
}

}  // namespace skytape
