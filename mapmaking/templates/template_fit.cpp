#include "mapmaking/templates/template_fit.h"

#include <cmath>
#include <ranges>

#include "mapmaking/scan/pixel_geometry.h"
#include "mapmaking/scan/pointing_matrix.h"
#include "ops/elementwise.h"

namespace skytape {
namespace {

// Gains are fitted to a signal only if its mean square is this many times that of the residual.
constexpr double kMinSkyToResidualRatio = 9;

LazySignal make_intensity_signal(const SharedSpan<float>& map) {
  return [map](const PixelChunk& chunk) { return chunk.broadcast(map.data() + chunk.first_pixel); };
}

// Each detector's mean over its observed offsets, or std::nullopt if it has none.
std::vector<std::optional<double>> compute_mean_offsets(const OffsetTemplate& layout,
                                                        const Tensor& offsets) {
  const std::vector<float> values = offsets.read();
  const SharedSpan<float> weights = layout.weights().to_host(offsets.context());
  std::vector<std::optional<double>> means;
  for (const auto [first, last] : std::views::pairwise(layout.detector_starts())) {
    double sum = 0;
    double count = 0;
    for (Index k = first; k < last; ++k) {
      if (weights[k] == 0) continue;
      sum += values[k];
      ++count;
    }
    means.push_back(count > 0 ? std::optional(sum / count) : std::nullopt);
  }
  return means;
}

}  // namespace

TemplateFit::TemplateFit(const Scan& scan, const TemplateFitOptions& options,
                         const OffsetTemplate& offsets)
    : scan_(scan),
      options_(options),
      solver_(std::in_place, scan, offsets),
      state_{.offsets = Tensor::zeros(*scan.context, {offsets.amplitude_count()}),
             .shifts = std::vector<double>(scan.detector_count)} {
  if (options.lobes != nullptr) {
    // The shift is fitted before the shape terms are added, since they are partly degenerate.
    sidelobe_terms_.emplace(scan, *options.lobes, options.fit_shift);
    set_basis(state_.lobes, sidelobe_terms_->make_basis(options.fit_shift ? 2 : 1, state_.shifts));
  }
  require(
      scan.has_crossings(),
      "{}: has no crossings: no fitted pixel is seen by two rings, so only `method` binned applies",
      scan.source);
  add_sky_templates();
  const double residual = run_to_convergence().residual;
  if (options.fit_gains && scan.detector_count > 1) try_fit_gains(residual);
  if (options.fit_shape) {
    set_basis(state_.lobes, sidelobe_terms_->make_basis(SidelobeTerms::kTermCount, state_.shifts));
    std::fill_n(state_.lobes.amplitudes.begin() + scan.detector_count, scan.detector_count, 0);
  }
  if (options.fit_shape || state_.gain.is_fitted()) run_to_convergence();
  if (state_.gain.is_fitted()) try_fit_bandpass();
}

Record TemplateFit::fit_baselines(const LazySignal& subtracted, std::optional<double> seconds) {
  // A spectrum is first fitted with the drifts that ring offsets leave in the map, so it is fitted
  // again with the map of the baselines.
  constexpr int kMaxRounds = 2;
  Record details;
  for (int round = 0; round < kMaxRounds; ++round) {
    const LazySignal data = make_data_signal() - subtracted - make_term_signal();
    const NoiseModel noise = make_noise_model(scan_, [&] {
      return data -
             make_sky_signal(scan_.bin_signal(make_data_signal() - subtracted - make_correction()));
    });
    const std::optional<double> length = seconds ? seconds : choose_baseline_seconds(scan_, noise);
    if (!length) return round == 0 ? noise.details : details;
    details = Record{{"baseline_seconds", *length}} + noise.details;
    solver_.emplace(scan_, OffsetTemplate(scan_, BaselineLayout(scan_, *length), &noise));
    state_.offsets = Tensor::zeros(*scan_.context, {solver_->offsets.amplitude_count()});
    if (state_.gain.is_fitted()) {
      // The gain's sky is the cleaned map, so the baselines need values before it is updated.
      state_.offsets = solver_->solve(TermTemplate(scan_, {}), data, {state_.offsets}).step.offsets;
    }
    run_to_convergence(subtracted);
    if (!noise.is_fitted) break;
  }
  return details;
}

// Amplitudes of new terms start at zero.
void TemplateFit::set_basis(Terms& terms, TermBasis basis) const {
  terms.amplitudes.resize(basis.term_count * scan_.detector_count);
  terms.basis = std::move(basis);
}

// Each map is scaled to a maximum of 1, since its unit is arbitrary.
void TemplateFit::add_sky_templates() {
  std::vector<LazySignal> signals;
  for (const SkyMap& map : options_.sky_templates) {
    require_same_grid(map.grid, map.source, scan_.grid, scan_.source);
    double scale = 0;
    for (const double value : map.values) {
      if (value != kUnseen) scale = std::max(scale, std::abs(value));
    }
    require(scale > 0, "{}: the `sky_template` is zero or UNSEEN in every pixel", map.source);
    UninitialisedVector<float> values(scan_.pixel_count());
    std::ranges::transform(scan_.pixel, values.begin(), [&](std::int32_t pixel) {
      return map.values[pixel] != kUnseen ? static_cast<float>(map.values[pixel] / scale) : 0;
    });
    signals.push_back(make_intensity_signal(upload(*scan_.context, std::move(values))));
    sky_template_scales_.push_back(scale);
  }
  const auto evaluate = [signals](const PixelChunk& chunk) {
    std::vector<Samples> terms;
    terms.reserve(signals.size());
    for (const LazySignal& signal : signals) terms.push_back(signal(chunk));
    return terms;
  };
  set_basis(state_.sky_templates, {std::ssize(signals), evaluate, true});
}

// Gains need a sky well above the noise and side lobes. Gain errors contribute to the residual, so
// a sky that seems too faint is tested again after a trial step.
void TemplateFit::try_fit_gains(double residual) {
  const State saved_state = state_;
  const double sky = scan_.compute_mean_square(update_sky(make_constant_signal(0)));
  if (sky > kMinSkyToResidualRatio * residual ||
      sky > kMinSkyToResidualRatio * refine(make_constant_signal(0)).residual) {
    return;
  }
  state_ = saved_state;
}

// Detectors with different bandpasses agree on the dipole but not on the Galaxy. So a bright enough
// dipole gets its own factor, if that reduces the residual significantly.
void TemplateFit::try_fit_bandpass() {
  constexpr double kMinExplainedFraction = 1e-3;
  constexpr double kMinChiSquarePerDetector = 25;
  const State saved_state = state_;
  const LazySignal dipole = make_intensity_signal(fit_dipole(scan_, intensity_));
  set_basis(state_.dipole, make_term_basis(dipole, true));
  const auto [explained, residual] = refine(make_constant_signal(0));
  const double noise_fraction = kMinChiSquarePerDetector *
                                static_cast<double>(scan_.detector_count) /
                                static_cast<double>(scan_.total.fitted_count);
  if (scan_.compute_mean_square(dipole) > kMinSkyToResidualRatio * residual &&
      explained > std::max(kMinExplainedFraction, noise_fraction) * residual) {
    run_to_convergence();
  } else {
    state_ = saved_state;
  }
}

// The gain term is additive and does not rescale the noise or weights, so gains must be near 1.
void TemplateFit::check_gains() const {
  for (Index detector = 0; const double gain : get_gains()) {
    require(gain > kMinGain && gain < kMaxGain,
            "{}: detector {} sees the sky over twice or under half as bright as the first; put "
            "their signals in one unit",
            scan_.source, ++detector);
  }
}

std::vector<double> TemplateFit::get_gains() const {
  std::vector<double> gains(scan_.detector_count);
  for (Index d = 0; d < scan_.detector_count; ++d) {
    gains[d] = 1 + state_.gain.get_amplitude(d) + state_.dipole.get_amplitude(d);
  }
  return gains;
}

TemplateFit::Step TemplateFit::run_to_convergence(const LazySignal& subtracted) {
  constexpr int kMaxIterations = 30;
  constexpr double kRelativeTolerance = 1e-3;  // of the residual
  constexpr double kRoundingError = 1e-5;      // of the data
  constexpr double kMaxStepRatio = 100;        // below this, a linear step's rounding is negligible
  const bool is_linear = !options_.fit_shift && !state_.gain.is_fitted();
  const double max_final_step = is_linear ? kMaxStepRatio : square(kRelativeTolerance);
  Step step{};
  for (int iteration = 0; iteration < kMaxIterations; ++iteration) {
    step = refine(subtracted);
    if (step.explained <= max_final_step * step.residual + square(kRoundingError)) return step;
  }
  state_.has_converged = false;
  return step;
}

TermTemplate TemplateFit::make_term_template() const {
  std::vector<TermBasis> bases;
  for (const Terms* terms : state_.list_terms()) {
    if (terms->is_fitted()) bases.push_back(terms->basis);
  }
  return {scan_, bases};
}

std::vector<double> TemplateFit::list_term_amplitudes() const {
  std::vector<double> amplitudes;
  for (const Terms* terms : state_.list_terms()) amplitudes.append_range(terms->amplitudes);
  return amplitudes;
}

LazySignal TemplateFit::make_term_signal() const {
  std::vector<float> values(std::from_range, list_term_amplitudes());
  return [terms = make_term_template(),
          amplitudes = upload(*scan_.context, std::move(values))](const PixelChunk& chunk) {
    const Samples sum = make_constant_signal(0)(chunk);
    terms.add_to_signal(chunk, amplitudes.data(), sum);
    return sum;
  };
}

LazySignal TemplateFit::make_correction() const {
  return [terms = make_term_signal(), offsets = solver_->offsets,
          amplitudes = state_.offsets](const PixelChunk& chunk) {
    const Samples sum = terms(chunk);
    offsets.add_to_signal(chunk, amplitudes.data(), sum);
    return sum;
  };
}

// Sets the gain's term to the current cleaned map minus its mean, and returns that term.
LazySignal TemplateFit::update_sky(const LazySignal& subtracted) {
  const Scan::CleanedMap map = scan_.compute_cleaned_map(make_correction() + subtracted);
  intensity_ = map.values;
  state_.sky_level = map.level;
  const LazySignal sky = make_sky_signal(map.stokes);
  set_basis(state_.gain, make_term_basis(sky, true));
  return sky;
}

TemplateFit::Step TemplateFit::refine(const LazySignal& subtracted) {
  const Index detector_count = scan_.detector_count;
  Terms& lobes = state_.lobes;
  if (state_.gain.is_fitted()) update_sky(subtracted);
  if (options_.fit_shift) {
    set_basis(lobes, sidelobe_terms_->make_basis(lobes.basis.term_count, state_.shifts));
    // The shift has absorbed the slope.
    std::fill_n(lobes.amplitudes.begin() + detector_count, detector_count, 0);
  }
  const TemplateSolver::Update update =
      solver_->solve(make_term_template(), make_data_signal() - subtracted,
                     {state_.offsets, list_term_amplitudes()});
  state_.has_converged = state_.has_converged && update.has_converged;
  iteration_count_ += update.iteration_count;
  state_.offsets = state_.offsets + update.step.offsets;
  for (auto step = update.step.terms.begin(); Terms* terms : state_.list_terms()) {
    for (double& amplitude : terms->amplitudes) amplitude += *step++;
  }
  for (Index d = 0; options_.fit_shift && d < detector_count; ++d) {
    constexpr double kMaxShiftStep = 6 * kDegree;
    if (lobes.amplitudes[d] == 0) continue;
    state_.shifts[d] += std::clamp(lobes.amplitudes[detector_count + d] / lobes.amplitudes[d],
                                   -kMaxShiftStep, kMaxShiftStep);
  }
  return {update.explained, update.residual};
}

TemplateSolver::Update TemplateFit::fit_shared_terms(const TermBasis& basis, double tolerance) {
  return solver_->solve(TermTemplate(scan_, {basis}, AmplitudeSharing::kShared),
                        make_data_signal() - make_term_signal(),
                        {state_.offsets, std::vector<double>(basis.term_count)}, tolerance);
}

Record TemplateFit::get_details() const {
  Record record;
  const Index detector_count = scan_.detector_count;
  const auto mean_offsets = compute_mean_offsets(solver_->offsets, state_.offsets);
  const double reference = mean_offsets[scan_.rings.front().detector].value_or(0);
  const std::vector<double> gains = get_gains();
  for (Index d = 0; const std::optional<double> mean_offset : mean_offsets) {
    const Index detector = d++;
    const auto add_entry = [&](std::string_view name, double value) {
      record.emplace_back(scan_.make_detector_key(name, detector), value);
    };
    if (!mean_offset) continue;
    if (options_.lobes != nullptr) {
      add_entry("template_amplitude",
                state_.lobes.amplitudes[detector] * scan_.signal_scale / options_.lobes->rms());
    }
    if (options_.fit_shift) add_entry("template_shift_degrees", state_.shifts[detector] / kDegree);
    if (detector_count == 1) continue;
    const double gain_offset = state_.gain.get_amplitude(detector);
    add_entry("gain", gains[detector]);
    if (state_.dipole.is_fitted()) add_entry("bandpass", (1 + gain_offset) / gains[detector]);
    add_entry("monopole", scan_.signal_scale * (*mean_offset - reference -
                                                gain_offset * (state_.sky_level + reference)));
    for (Index k = 0; k < std::ssize(sky_template_scales_); ++k) {
      add_entry(fmt::format("sky_template_{}_amplitude", k + 1),
                state_.sky_templates.amplitudes[k * detector_count + detector] *
                    scan_.signal_scale / sky_template_scales_[k]);
    }
  }
  if (detector_count > 1) record.emplace_back("gains_fitted", state_.gain.is_fitted());
  if (scan_.has_samples) record.emplace_back("solver_iterations", iteration_count_);
  return record;
}

}  // namespace skytape
