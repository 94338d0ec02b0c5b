#pragma once

#include <array>
#include <span>
#include <vector>

#include "mapmaking/templates/sidelobe_terms.h"
#include "mapmaking/templates/template_solver.h"

namespace skytape {

// A gain outside this range means that the signals are in different units.
inline constexpr double kMinGain = 0.45, kMaxGain = 2.2;

struct TemplateFitOptions {
  const SidelobeTemplate* lobes = nullptr;  // fitted in amplitude, for each detector
  bool fit_shift = false;
  bool fit_shape = false;  // also the template's sharpness and contrast; needs fit_shift
  bool fit_gains = true;
  std::span<const SkyMap> sky_templates;  // fitted in amplitude, relative to the first detector
};

// The least-squares component of the correction: offsets, and for each detector a gain and the
// amplitudes of the templates. Gains and shifts make it a Gauss-Newton iteration of joint solves.
class TemplateFit {
 public:
  // Both iterate to convergence. The first has ring offsets.
  TemplateFit(const Scan& scan, const TemplateFitOptions& options)
      : TemplateFit(scan, options, OffsetTemplate(scan)) {}
  TemplateFit(const Scan& scan, const TemplateFitOptions& options, const OffsetTemplate& offsets);

  // The mean square that an iteration explained, and that of its residual.
  struct Step {
    double explained, residual;
  };

  // Runs one iteration on the data minus `subtracted`.
  Step refine(const LazySignal& subtracted);

  // Replaces the ring offsets with baselines under a noise prior, and iterates to convergence on
  // the data minus `subtracted`. Without `seconds` it chooses their length, and keeps the ring
  // offsets if the noise needs nothing shorter. Returns the summary's entries.
  Record fit_baselines(const LazySignal& subtracted, std::optional<double> seconds = {});

  bool has_template() const { return options_.lobes != nullptr; }
  float offset_penalty() const { return solver_->offsets.penalty; }
  void set_offset_penalty(float penalty) { solver_->offsets.penalty = penalty; }

  // The least-squares amplitudes of further terms that all detectors share, fitted jointly with
  // the offsets. This fit does not change.
  TemplateSolver::Update fit_shared_terms(const TermBasis& basis, double tolerance = 1e-5);

  // Snapshots, which later iterations do not change.
  LazySignal make_correction() const;
  LazySignal make_term_signal() const;  // the correction without the offsets

  const Tensor& offsets() const { return state_.offsets; }
  std::vector<double> get_gains() const;  // relative to the first detector
  void check_gains() const;               // throws InputError if a gain is out of range
  bool converged() const { return state_.has_converged; }
  Record get_details() const;

 private:
  // Known signals and their amplitudes, of shape [term, detector]. They may have no terms.
  struct Terms {
    TermBasis basis;
    std::vector<double> amplitudes;

    bool is_fitted() const { return basis.term_count > 0; }
    double get_amplitude(Index index) const { return is_fitted() ? amplitudes[index] : 0; }
  };

  // `gain` scales the whole sky. If `dipole` is fitted too, a detector's gain is their sum, and
  // `gain` alone is its response to the Galaxy, which depends on its bandpass.
  struct State {
    Tensor offsets;  // never modified in place: signals reference it
    Terms gain, dipole, lobes, sky_templates;
    std::vector<double> shifts;  // radians, for each detector, including the slope term
    double sky_level = 0;
    bool has_converged = true;

    auto list_terms(this auto& self) {
      return std::array{&self.gain, &self.dipole, &self.lobes, &self.sky_templates};
    }
  };

  void set_basis(Terms& terms, TermBasis basis) const;
  TermTemplate make_term_template() const;
  std::vector<double> list_term_amplitudes() const;
  void add_sky_templates();
  void try_fit_gains(double residual);
  void try_fit_bandpass();
  Step run_to_convergence(const LazySignal& subtracted = make_constant_signal(0));
  LazySignal update_sky(const LazySignal& subtracted);

  const Scan& scan_;
  TemplateFitOptions options_;
  std::optional<TemplateSolver> solver_;
  std::optional<SidelobeTerms> sidelobe_terms_;
  std::vector<double> sky_template_scales_;
  SharedSpan<float> intensity_;  // of the gain's sky
  State state_;
  Index iteration_count_ = 0;
};

}  // namespace skytape
