#include "massmap/methods/plug_and_play.h"

#include <cmath>
#include <numeric>

#include "ops/elementwise.h"
#include "ops/noise.h"

namespace skytape {
namespace {

// ‖Aᵀ W A‖ of each survey, by power iteration.
std::vector<float> compute_operator_norms(const ShearField& field, const Tensor& weight) {
  constexpr int kIterationCount = 30;
  const auto compute_rms = [](const Tensor& x) {
    return compute_square_root(compute_item_means(multiply(x, x)));
  };
  Tensor x = draw_white_noise(field.context(), weight.shape(),
                              RandomStreams(field.survey_count(), Random(0)));
  for (int i = 0; i < kIterationCount; ++i) {
    x = field.shear().apply_transposed(
        multiply_planes(weight, field.shear()(divide_items(x, compute_rms(x)))));
  }
  return compute_rms(x).read();
}

// Each pixel's gain per iteration: 1 inside the data, and less near the mask, where a peak is
// weakly constrained and would otherwise grow with each iteration.
Tensor compute_damping(const ShearField& field, std::span<const PlugAndPlayStep> steps,
                       float signal_rms) {
  constexpr double kBlurRmsPixels = 4;
  const FourierFilter blur = field.shear().with_response(
      1, [](Frequency k) { return gaussian_response(k, kBlurRmsPixels); });
  const auto get_one = [](float /*sigma*/) { return 1; };
  const std::vector<float> blurred = blur(field.upload_sigma_function(get_one)).read();
  return field.upload_grids([&](Index index) {
    std::vector<float> grid = field.transform_sigma(index, get_one);
    const auto coverage = blurred.begin() + index * field.pixel_count();
    const double mean_coverage = std::inner_product(grid.begin(), grid.end(), coverage, 0.0) /
                                 std::accumulate(grid.begin(), grid.end(), 0.0);
    const double noise_fraction = 1 / (1 + square(signal_rms / steps[index].noise_level));
    for (Index i = 0; i < field.pixel_count(); ++i) {
      grid[i] = static_cast<float>(
          std::pow(std::clamp(coverage[i] / mean_coverage, 1e-3, 1.0), noise_fraction));
    }
    return grid;
  });
}

// The fraction of observed pixels whose neighbour is observed. It is insensitive to large holes.
double compute_fill_fraction(const std::vector<float>& weight) {
  double observed_count = 1;
  double pair_count = 1;
  for (std::size_t i = 1; i < weight.size(); ++i) {
    observed_count += weight[i] > 0 ? 1 : 0;
    pair_count += weight[i] > 0 && weight[i - 1] > 0 ? 1 : 0;
  }
  return pair_count / observed_count;
}

float compute_reciprocal(float sigma) { return 1 / sigma; }

// The noise of a typical observed pixel, Σ σ⁻¹ / Σ σ⁻².
double compute_typical_sigma(const std::vector<float>& whitening) {
  return std::accumulate(whitening.begin(), whitening.end(), 0.0) /
         std::inner_product(whitening.begin(), whitening.end(), whitening.begin(), 0.0);
}

}  // namespace

std::vector<PlugAndPlayStep> compute_plug_and_play_steps(const ShearField& field) {
  constexpr double kMaxStepNorm = 1.9;  // just under 2
  std::vector<float> norms;
  std::vector<PlugAndPlayStep> steps;
  for (Index i = 0; i < field.survey_count(); ++i) {
    const std::vector<float> whitening = field.transform_sigma(i, compute_reciprocal);
    double step = compute_typical_sigma(whitening);
    if (step * std::ranges::max(whitening) > kMaxStepNorm) {  // the largest weight bounds the norm
      if (norms.empty()) norms = compute_operator_norms(field, compute_square_root(field.weight()));
      step = std::min(step, kMaxStepNorm / norms[i]);
    }
    // Empty pixels between the galaxies dilute the step and its noise, so both are scaled back up.
    // That is stable only as far as the noise makes D damp the smallest scales.
    constexpr double kDampingNoise = 0.06;
    const double step_factor =
        std::clamp(square(step / kDampingNoise), 1.0, 1 / compute_fill_fraction(whitening));
    steps.push_back({step * step_factor, step * std::sqrt(step_factor)});
  }
  return steps;
}

Tensor compute_scaled_whitening(const ShearField& field, std::span<const PlugAndPlayStep> steps) {
  std::vector<float> sizes;
  for (const PlugAndPlayStep& step : steps) sizes.push_back(static_cast<float>(step.size));
  return scale_items({field.context(), {field.survey_count()}, sizes},
                     compute_square_root(field.weight()));
}

Tensor upload_noise_levels(const ShearField& field, std::span<const PlugAndPlayStep> steps) {
  std::vector<float> values;
  for (Index i = 0; i < field.survey_count(); ++i) {
    values.push_back(static_cast<float>(steps[i].noise_level));
    values.push_back(static_cast<float>(field.pixel_arcmin(i)));
  }
  return {field.context(), {field.survey_count(), 2}, values};
}

PlugAndPlay::PlugAndPlay(const ShearField& field, const Denoiser& denoiser,
                         std::span<const PlugAndPlayStep> steps, Index iteration_count)
    : field_(field),
      denoiser_(denoiser),
      whitening_(compute_scaled_whitening(field, steps)),
      damping_(compute_damping(field, steps, denoiser.signal_rms())),
      noise_(upload_noise_levels(field, steps)),
      iteration_count_(iteration_count) {}

Tensor PlugAndPlay::operator()(const Tensor& baseline, const Progress& progress) const {
  const Tensor noise = repeat_items(noise_, field_.map_count());
  const Tensor damping = repeat_items(damping_, field_.map_count());
  Tensor kappa = Tensor::zeros(field_.context(), baseline.shape());
  for (Index i = 0; i < iteration_count_; ++i) {
    progress("mapping", i, iteration_count_);
    kappa = kappa + field_.compute_likelihood_gradient(whitening_, baseline + kappa);
    kappa = subtract_item_means(multiply(damping, denoiser_(kappa, noise)));
  }
  progress("mapping", iteration_count_, iteration_count_);
  return baseline + kappa;
}

}  // namespace skytape
