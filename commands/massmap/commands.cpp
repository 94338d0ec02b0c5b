#include "commands/massmap/commands.h"

#include "commands/massmap/option_groups.h"
#include "massmap/maps/field_plot.h"

namespace skytape {
namespace {

constexpr const char* kPixelSizeHelp = "The pixel size, for files that state none";
constexpr const char* kTruthHelp = "Score the result against these maps";

struct MassMapArguments : MassMapParameters {
  Input<ShearOrCatalogue> input;
  std::string save_calibration;

  // Moves `input` to `shear` or `catalogue`, only once since probing a gzipped file inflates it.
  bool has_catalogue() {
    if (shear || catalogue) return !shear;
    if (!input.arrays) {
      (is_catalogue(input.name) ? catalogue.name : shear.name) = input.name;
    } else if (const auto* maps = std::get_if<ShearArrays>(input.arrays.get())) {
      shear = {*maps, input.name};
    } else {
      catalogue = {std::get<ArrayColumns>(*input.arrays), input.name};
    }
    return !shear;
  }
};

Record run_massmap(Job& job, MassMapArguments& args) {
  const std::string calibration_path = job.stage_output(args.save_calibration);
  args.has_catalogue();
  auto [result, summary, keywords] = make_mass_map(job.get_execution(), args);
  if (result.calibration && !calibration_path.empty()) {
    result.calibration->write(calibration_path, job.make_header());
  }
  job.save_plot([&] {
    const std::string method = kMassMethods.get_name(args.method.resolve_method().method);
    return plot_field(fmt::format("Mass map ({})", method), "κ", result.maps.kappa,
                      result.maps.geometry);
  });
  return job.save<MassMaps>({std::move(result.maps), summary, keywords});
}

Action declare_massmap(Job& job) {
  const auto args = std::make_shared<MassMapArguments>();
  const auto has_bounds = [args] { return !args->no_bounds; };
  job.enable_checkpoints();
  Options& options = job.options();
  options.add("INPUT", "", args->input, "A shear file, or a catalogue of galaxies").mark_required();
  declare_method(options, args->method, has_bounds);
  options.add("--smoothing-arcmin", "X", args->method.settings.smoothing_arcmin,
              "Gaussian FWHM of ks, and of every method's BMODE and SNR");
  options.add_flag("--no-bounds", args->no_bounds, "Skip the error bounds and their calibration");
  options.add_group("with bounds", has_bounds, [&] {
    options.add("--alpha", "A", args->alpha,
                "The fraction of pixels that may lie outside the bounds; 0.05 by default");
    options.add("--calibration", "FILE", args->calibration, "Reuse a calibration");
  });
  options.add_group(
      "without `no_bounds` and `calibration`",
      [args] { return !args->no_bounds && !args->calibration; },
      [&] {
        declare_rule(options, args->plan.guarantee);
        options.add("--calibration-maps", "N", args->plan.count,
                    "The number of mocks to calibrate on");
        options.add("--save-calibration", "FILE", args->save_calibration,
                    "Save the calibration for reuse");
      });
  options.add("--truth", "KAPPA", args->truth, kTruthHelp);
  options.add("--pixel-arcmin", "X", args->binning.pixel_arcmin,
              "The pixel size, for a catalogue or a file that states none");
  options.add_group(
      "to a catalogue", [args] { return args->has_catalogue(); },
      [&] { declare_binning(options, args->binning); });
  return [&job, args] { return run_massmap(job, *args); };
}

Record save_shear(Job& job, Result<ShearMaps> result) {
  const ShearMaps& shear = result.value;
  job.save_plot([&] { return plot_field("Shear", "γ₁", shear.g1, shear.geometry, &shear.sigma); });
  return job.save(std::move(result));
}

Action declare_bin(Job& job) {
  const auto catalogue = std::make_shared<TableInput>();
  const auto binning = std::make_shared<BinOptions>();
  Options& options = job.options();
  options.add("CATALOG", "", *catalogue, "Galaxies in FITS, HDF5 or text").mark_required();
  options.add("--pixel-arcmin", "X", binning->pixel_arcmin, "The pixel size").mark_required();
  declare_binning(options, *binning);
  return [=, &job] {
    return save_shear(job, make_shear_maps(job.get_execution(), *catalogue, *binning));
  };
}

Action declare_calibration(Job& job) {
  const auto args = std::make_shared<CalibrationParameters>();
  job.enable_checkpoints();
  Options& options = job.options();
  options.add("MAPS", "", args->maps,
              "Independent true maps; by default, mocks with the power of `like`");
  options.add_group(
      "without `predictions`", [args] { return !args->predictions; },
      [&] {
        declare_method(options, args->method, [] { return true; });
        options
            .add("--smoothing-arcmin", "X", args->method.settings.smoothing_arcmin, "Gaussian FWHM")
            .add_condition("to `method` ks",
                           [args] { return args->method.method == MassMethod::kKaiserSquires; });
        options.add("--like", "SHEAR", args->like, "The survey's mask and noise");
        options.add("--count", "N", args->plan.count, "The number of maps to calibrate on");
      });
  options.add("--predictions", "FILE", args->predictions,
              "Calibrate these estimates of `maps` instead");
  options.add("--alpha", "A", args->plan.guarantee.alpha,
              "The fraction of pixels that may lie outside the bounds");
  declare_rule(options, args->plan.guarantee);
  options.add("--pixel-arcmin", "X", args->pixel_arcmin, kPixelSizeHelp);
  return [&job, args] {
    const auto result = make_calibration(job.get_execution(), *args);
    job.save_plot([&, &calibration = result.value] {
      return plot_field("Adjustment of the half-widths",
                        kAdjustments.get_name(calibration.guarantee.adjust), calibration.adjustment,
                        calibration.survey.geometry, &calibration.survey.sigma);
    });
    return job.save(result);
  };
}

Action declare_bounds(Job& job) {
  const auto args = std::make_shared<BoundsParameters>();
  Options& options = job.options();
  options.add("PREDICTIONS", "", args->predictions, "Another program's maps").mark_required();
  options.add("--calibration", "FILE", args->calibration, "A calibration made for such predictions")
      .mark_required();
  options.add("--truth", "KAPPA", args->truth, kTruthHelp);
  return [&job, args] {
    auto result = make_bounds(*args);
    job.save_plot(
        [&] { return plot_field("Lower bound", "κ", result.value.lower, result.value.geometry); });
    return job.save(std::move(result));
  };
}

template <ModelKind Kind>
Action declare_training(Job& job) {
  const auto args = std::make_shared<NetworkParameters>();
  TrainingConfig& config = args->config;
  config.kind = Kind;
  config.widths = Kind == ModelKind::kVariance ? std::vector<Index>{16, 16, 32, 32}
                                               : std::vector<Index>{16, 32, 64, 64};
  const auto has_maps = [args] { return !args->maps.empty(); };
  job.enable_checkpoints();
  Options& options = job.options();
  options.add("MAPS", "", args->maps,
              "Convergence maps in FITS, HDF5 or npy; built-in mocks by default");
  options
      .add("--validation", "X", config.validation_fraction,
           "The fraction of the maps to hold out, from their end")
      .add_condition("with `maps`", has_maps);
  options
      .add("--spectrum", "CL.txt", args->spectrum,
           "The mocks' spectrum; by default they span many cosmologies")
      .add_condition("without `maps`", std::not_fn(has_maps));
  options.add("--like", "SHEAR", args->like, "Train for this file's pixel size and noise alone")
      .mark_required(Kind == ModelKind::kDeepMass);
  options.add("--pixel-arcmin", "X", config.pixel_arcmin, "Train for this pixel size alone");
  options.add("--steps", "N", config.training.steps, "Training steps");
  options.add("--batch", "N", config.training.batch, "Crops in a step");
  options.add("--crop", "N", config.crop, "The size of a crop in pixels; 96 where that fits");
  options.add("--learning-rate", "X", config.training.learning_rate, "Adam's peak learning rate");
  options.add("--widths", "N,N,...", config.widths, "Channels at each level of the UNet");
  if (Kind == ModelKind::kUnrolled) {
    options.add("--iterations", "N", config.unrolled_steps, "Unrolled steps");
  }
  if (Kind == ModelKind::kVariance) declare_estimator(options, args->method);
  if (Kind == ModelKind::kDenoiser) {
    options.add_setter<bool>(
        "--residual", "", "Train a denoiser for `method` pnp-residual",
        [&](bool is_set) { config.kind = is_set ? ModelKind::kResidualDenoiser : Kind; });
  }
  return [&job, args] {
    const auto result = train_network(job.get_execution(), *args);
    job.save_plot([&] { return plot_losses(result.value.losses); });
    return job.save(result);
  };
}

Action declare_simulate_kappa(Job& job) {
  const auto simulation = std::make_shared<KappaSimulationOptions>();
  const auto spectrum = std::make_shared<TableInput>();
  Options& options = job.options();
  options.add("--count", "N", simulation->count, "The number of maps");
  options.add("--size", "N", simulation->size, "The maps' width and height in pixels");
  options.add("--pixel-arcmin", "X", simulation->pixel_arcmin, "The pixel size");
  options.add("--spectrum", "CL.txt", *spectrum,
              "Give each map this spectrum: columns ell and C_ell");
  options.add_flag("--varied", simulation->varied, "Draw a cosmology and a redshift for each map")
      .add_condition("without `spectrum`", [=] { return !*spectrum; });
  options.add_group(
      "without `spectrum` and `varied`", [=] { return !*spectrum && !simulation->varied; },
      [&, &cosmology = simulation->cosmology] {
        options.add("--omega-m", "X", cosmology.omega_matter, "The matter density");
        options.add("--sigma8", "X", cosmology.sigma8, "The amplitude of clustering");
        options.add("--source-redshift", "Z", cosmology.source_redshift,
                    "The redshift of all galaxies");
      });
  return [=, &job] {
    auto result = simulate_kappa(job.get_execution(), *simulation, *spectrum);
    job.save_plot([&] {
      return plot_field("Simulated convergence", "κ", result.value.kappa, result.value.geometry);
    });
    return job.save(std::move(result));
  };
}

Action declare_simulate_shear(Job& job) {
  const auto args = std::make_shared<ShearSimulationParameters>();
  Options& options = job.options();
  options.add("KAPPA", "", args->kappa, "Convergence maps").mark_required();
  options.add("--like", "SHEAR", args->like, "Use the field, mask and noise of this shear file");
  options.add("--density", "N", args->density, "Galaxies per square arcminute")
      .add_condition("without `like`", [args] { return !args->like; });
  options.add("--pixel-arcmin", "X", args->pixel_arcmin, kPixelSizeHelp);
  return [&job, args] { return save_shear(job, simulate_shear(job.get_execution(), *args)); };
}

}  // namespace

std::vector<Command> list_massmap_commands() {
  using enum ModelKind;
  return {{"s3data", "bin", "Bin a galaxy catalogue into shear maps",
           "galaxies.fits --pixel-arcmin 0.5 -o shear.fits", declare_bin},
          {"s3data", "simulate-kappa", "Draw mock convergence maps",
           "--count 8 --size 256 --pixel-arcmin 0.5 -o maps.fits", declare_simulate_kappa},
          {"s3data", "simulate-shear", "Observe convergence maps as noisy shear",
           "maps.fits --density 30 -o shear.fits", declare_simulate_shear},
          {"s3train", "unrolled", "Train the network of the default mass-mapping method",
           "--like shear.fits -o unrolled.safetensors", declare_training<kUnrolled>},
          {"s3train", "denoiser", "Train the denoiser of plug-and-play and DLPosterior",
           "--like shear.fits -o denoiser.safetensors", declare_training<kDenoiser>},
          {"s3train", "deepmass", "Train DeepMass for one mask and noise map",
           "--like shear.fits -o deepmass.safetensors", declare_training<kDeepMass>},
          {"s3train", "variance", "Train the network of a method's uncalibrated error bars",
           "--like shear.fits -o variance.safetensors", declare_training<kVariance>},
          {"s3train", "calibration", "Calibrate the error bounds of mass maps, for reuse",
           "--like shear.fits --count 400 -o calibration.fits", declare_calibration},
          {"s3infer", "massmap",
           "Reconstruct the convergence, with error bounds, from shear maps or a catalogue",
           "galaxies.fits --pixel-arcmin 0.5 -o kappa.fits --plot kappa.png", declare_massmap},
          {"s3infer", "bounds", "Put calibrated error bounds on another program's mass maps",
           "theirs.fits --calibration calibration.fits -o bounded.fits", declare_bounds}};
}

}  // namespace skytape
