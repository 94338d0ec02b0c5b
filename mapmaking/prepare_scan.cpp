#include "mapmaking/prepare_scan.h"

#include "mapmaking/cleaning/glitches.h"
#include "mapmaking/cleaning/scan_checks.h"
#include "mapmaking/cleaning/subpixel.h"
#include "mapmaking/scan/pixel_geometry.h"

namespace skytape {
namespace {

// Side lobes leave a pattern in a destriped map that would be mistaken for sky structure, so the
// template is fitted first.
double remove_subpixel_with_template(Scan& scan, const SkyMapOptions& options) {
  check_template_excludes_sky(scan, *options.lobes);
  TemplateFit fit(scan, {.lobes = &*options.lobes,
                         .fit_shift = true,
                         .fit_gains = !options.fixed_gains,
                         .sky_templates = options.sky_templates});
  return remove_subpixel_structure(scan, fit, compute_local_sky(scan, fit.make_correction()));
}

// Glitch removal and the sub-pixel fit need a map, and a destriped one is accurate enough.
Record clean_scan(Scan& scan, std::vector<Rings>& detectors, const std::function<Scan()>& sort,
                  const SkyMapOptions& options) {
  constexpr int kMaxRounds = 20;
  constexpr double kMaxDynamicRange = 1e4;
  std::vector<Glitch> glitches;
  float max_difference = 0;
  bool should_sort = false;
  for (int round = 1;; ++round) {
    if (should_sort) {
      max_difference = 0;
      exclude_glitches(glitches, detectors);
      scan = {};
      scan = sort();
    }
    TemplateFit fit(scan,
                    {.fit_gains = !options.fixed_gains, .sky_templates = options.sky_templates});
    const LazySignal correction = fit.make_correction();
    const SharedSpan<LocalSky> sky = compute_local_sky(scan, correction);
    const LazySignal residual = remove_sky(make_data_signal() - correction);
    const DroppedGlitches dropped =
        round < kMaxRounds ? drop_glitches(scan, residual, sky) : DroppedGlitches();
    if (dropped.glitches.empty()) {
      const double amplitude = options.lobes ? remove_subpixel_with_template(scan, options)
                                             : remove_subpixel_structure(scan, fit, sky);
      return {{"glitches_dropped", std::ssize(glitches)}, {"subpixel_amplitude", amplitude}};
    }
    glitches.append_range(dropped.glitches);
    // A very large glitch costs its pixel's other values their float32 precision, so sort again.
    max_difference = std::max(max_difference, dropped.max_difference);
    const double rms = std::sqrt(scan.compute_mean_square(make_data_signal()));
    should_sort = max_difference >= kMaxDynamicRange * rms;
  }
}

// Rejects the options that the scan or the method cannot support.
void check_method(const Scan& scan, const SkyMapOptions& options) {
  if (options.method == SkyMethod::kBinned) {
    require(!options.baseline_seconds && options.sky_templates.empty(),
            "`method` binned fits nothing, so it takes no `baseline_seconds` or `sky_template`");
    return;
  }
  require(scan.total.fitted_count > 0,
          "{}: no fitted pixel has enough polarisation angles to solve for Q and U; add detectors, "
          "lower `nside` or set `stokes` to I",
          scan.source);
  require(options.sky_templates.empty() || scan.detector_count > 1,
          "{}: `sky_template` needs several detectors, since one sees it as part of the sky",
          scan.source);
  const bool needs_spin = options.method == SkyMethod::kDecoder || options.force_decoder ||
                          (options.lobes && options.method != SkyMethod::kDestripe);
  require(scan.has_spin || !needs_spin,
          "{}: the scan has no spin, which the decoder and `template` need; use `method` auto or "
          "destripe without their options",
          scan.source);
  if (!options.baseline_seconds) return;
  require(!options.fit.constraint, "`baseline_seconds` cannot be combined with `map_weight`");
  check_baseline_seconds(scan, *options.baseline_seconds);
}

}  // namespace

PreparedScan prepare_scan(Context& context, std::vector<Rings> detectors,
                          const std::function<std::optional<SkyMap>()>& read_mask,
                          const SkyMapOptions& options, const Progress& progress) {
  const bool has_angles = std::ranges::any_of(detectors, &Rings::is_polarised);
  require(has_angles || options.stokes != Stokes::kIQU,
          "{}: has no polarisation angles, which `stokes` IQU needs", detectors.front().source);
  bool is_polarised = has_angles && options.stokes != Stokes::kI;
  const auto sort = [&] {
    return sort_by_pixel(context, detectors, read_mask(), progress,
                         options.fit.interpolation == InterpolationKind::kLinear ? 4 : 1,
                         is_polarised);
  };
  PreparedScan prepared{sort()};
  Scan& scan = prepared.scan;
  if (!options.stokes && !scan.is_mostly_solvable()) {
    is_polarised = false;
    scan = {};
    scan = sort();
  }
  check_method(scan, options);
  if (has_angles) prepared.details = {{"stokes", std::string(is_polarised ? "IQU" : "I")}};
  if (is_polarised) {
    prepared.details.emplace_back("unsolvable_pixels", scan.total.unsolvable_pixel_count);
  }
  if (options.method == SkyMethod::kBinned) return prepared;
  if (options.method == SkyMethod::kAuto || options.method == SkyMethod::kDecoder) {
    prepared.details.append_range(clean_scan(scan, detectors, sort, options));
  } else if (options.lobes) {
    check_template_excludes_sky(scan, *options.lobes);
  }
  if (!options.fixed_gains) check_detector_consistency(scan);
  return prepared;
}

}  // namespace skytape
