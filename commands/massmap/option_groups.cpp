#include "commands/massmap/option_groups.h"

namespace skytape {

void declare_binning(Options& options, BinOptions& binning) {
  CatalogueOptions& catalogue = binning.catalogue;
  options.add_setter<std::vector<Index>>(
      "--size", "NX[,NY]", "The map's size in pixels; by default, enough for every galaxy",
      [&](const auto& size) {
        require(size.size() <= 2, "`size` takes NX or NX,NY, not '{}'", join(size, ","));
        binning.size = {size.front(), size.back()};
      });
  options.add_setter<std::vector<double>>(
      "--center", "RA,DEC", "The map's centre in degrees; by default, that of the galaxies",
      [&](const auto& angles) {
        require(angles.size() == 2, "`center` takes RA,DEC, not '{}'", join(angles, ","));
        binning.centre = {angles[0], angles[1]};
      });
  options.add("--table", "NAME", catalogue.table,
              "A FITS extension or HDU number, or an HDF5 group");
  options.add("--columns", "ra=A,dec=B,e1=C,e2=D,weight=E", catalogue.columns,
              "Unusual column names, or positions from 1");
  options.add("--angle-units", "UNIT[,UNIT]", catalogue.angle_units,
              "Of RA and Dec: deg, rad, hourangle; by default the file's, or deg");
  options.add("--rows", "DATASET|all", catalogue.rows, "An HDF5 list of the rows to use, from 0");
  options.add("--response", "R[,R22]", catalogue.response,
              "Numbers or columns, for shear = (e / R - c) / (1 + m)");
  options.add("--distortion-rms", "RMS", catalogue.distortion_rms,
              "A number or column, for R = 2 (1 - RMS^2)");
  options.add("--additive-bias", "C1[,C2]|mean", catalogue.additive_bias, "c: numbers or columns");
  options.add("--multiplicative-bias", "M", catalogue.multiplicative_bias, "m: a number or column");
  options.add_flag("--flip-e1", catalogue.flip_e1, "Negate e1");
  const auto make_flip_setter = [&](bool flip) {
    return [&catalogue, flip](bool is_set) {
      require(!is_set || catalogue.flip_e2 != !flip,
              "`flip_e2` and `no_flip_e2` contradict each other");
      if (is_set) catalogue.flip_e2 = flip;
    };
  };
  options.add_setter<bool>("--flip-e2", "", "Negate e2, as is the default for HSC",
                           make_flip_setter(true));
  options.add_setter<bool>("--no-flip-e2", "", "Keep the sign of e2, even for HSC",
                           make_flip_setter(false));
}

void declare_estimator(Options& options, MethodParameters& method) {
  options.add_choice("--method", kMassMethods, method.method,
                     "By default unrolled, or the method of `model`");
  options.add("--model", "FILE", method.model, "The method's network; the shipped one by default")
      .add_condition("to a method with a network",
                     [&] { return method.resolve_method().uses_model(); });
  options.add("--iterations", "N", method.settings.iterations, "Steps: 8 for pnp, otherwise 16")
      .add_condition("to `method` pnp, pnp-residual, dlposterior or mcalens",
                     [&] { return method.resolve_method().is_iterative(); });
}

void declare_method(Options& options, MethodParameters& method,
                    const std::function<bool()>& has_bounds) {
  using enum MassMethod;
  const auto is_method = [&](MassMethod expected) {
    return method.resolve_method().method == expected;
  };
  declare_estimator(options, method);
  options
      .add("--variance-model", "FILE", method.variance_model,
           "The network of the uncalibrated error bars")
      .add_condition("to the bounds of unrolled, pnp, pnp-residual and deepmass", [=, &method] {
        return has_bounds() && method.resolve_method().uses_variance_model();
      });
  options
      .add("--spectrum", "CL.txt", method.spectrum,
           "The prior's columns ell and C_ell; fitted by default")
      .add_condition("to bounds, and to the maps of methods other than pnp and ks", [=] {
        return has_bounds() || !(is_method(kPnp) || is_method(kKaiserSquires));
      });
  options
      .add("--threshold", "X", method.settings.threshold,
           "The detection threshold of a peak, in units of its noise")
      .add_condition("to `method` mcalens", [=] { return is_method(kMcaLens); });
  options.add_group(
      "to `method` dlposterior", [=] { return is_method(kDlPosterior); },
      [&] {
        options.add("--samples", "N", method.settings.samples,
                    "Posterior samples of each map, an even number");
        options.add_flag("--gaussian-prior", method.settings.gaussian_prior,
                         "Sample without a network");
      });
}

void declare_rule(Options& options, CoverageOptions& coverage) {
  options.add_choice("--rule", kConformalRules, coverage.rule, "The conformal calibration rule");
  options.add_choice("--adjust", kAdjustments, coverage.adjust,
                     "Multiply half-widths, or add to them");
  options
      .add("--delta", "X", coverage.delta, "The probability that the miscoverage exceeds `alpha`")
      .add_condition("to `rule` rcps", [&] { return coverage.rule == ConformalRule::kRcps; });
}

}  // namespace skytape
