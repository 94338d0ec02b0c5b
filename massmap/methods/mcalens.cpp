#include "massmap/methods/mcalens.h"

#include <cmath>

#include "massmap/methods/method_functors.h"
#include "ops/elementwise.h"

namespace skytape {
namespace {

// The B3 spline, with its taps 2^plane pixels apart.
double compute_spline_gain(Frequency k, int plane) {
  const double phase = std::ldexp(std::numbers::pi, plane);
  return square(square(std::cos(phase * k.x) * std::cos(phase * k.y)));
}

double compute_smoothing_gain(Frequency k, int plane) {
  double product = 1;
  for (int finer = 0; finer < plane; ++finer) product *= compute_spline_gain(k, finer);
  return product;
}

}  // namespace

// Second-generation starlets, whose synthesis functions are positive. The masked gap around the
// field replaces mirrored borders.
McaLens::McaLens(const ShearField& field, GaussianPrior& prior, Index iteration_count)
    : field_(field),
      prior_(prior),
      iteration_count_(iteration_count),
      min_sigma_(find_min_sigma(field.survey())),
      whitening_(field.upload_sigma_function([&](float sigma) { return min_sigma_ / sigma; })) {
  const Tensor impulse = field.make_impulse();
  const Cube& sigma = field.survey().sigma;
  const auto plane_count = static_cast<int>(std::log(std::max(sigma.height, sigma.width)));
  for (int plane = 0; plane < plane_count; ++plane) {
    const FourierFilter analysis = field.shear().with_response(1, [=](Frequency k) {
      return compute_smoothing_gain(k, plane) * (1 - square(compute_spline_gain(k, plane)));
    });
    const double gain =
        std::sqrt(mean_square(analysis(impulse)).item() * static_cast<double>(impulse.size()));
    planes_.push_back(
        {analysis,
         analysis.with_response(1, [=](Frequency k) { return compute_smoothing_gain(k, plane); }),
         min_sigma_ * gain,
         {}});
  }
}

void McaLens::detect_peaks(double threshold) {
  constexpr double kSmoothingRmsPixels = 15;
  const Tensor smooth =
      field_.shear()
          .with_response(2,
                         [](Frequency k) {
                           return get_shear_gain(k) * gaussian_response(k, kSmoothingRmsPixels);
                         })
          .apply_transposed(field_.gamma());
  const Tensor map = smooth + field_.compute_likelihood_gradient(whitening_, smooth);
  const Tensor densities(field_.context(), {std::ssize(planes_)});
  for (Index i = 0; Plane& plane : planes_) {
    const auto level = static_cast<float>((threshold + (i == 0 ? 1 : 0)) * plane.noise);
    plane.support = plane.analysis(map);
    for_each(field_.context(), map.size(), MarkAboveThreshold{level, plane.support.data()});
    densities.slice_items(i++, 1).assign(mean_square(plane.support));
  }
  for (Index i = 0; const float density : densities.read()) {
    if (density == 0) planes_[i].support = {};
    ++i;
  }
}

Tensor McaLens::operator()(const Tensor& gamma, const Progress& progress) const {
  const FourierFilter& shear = field_.shear();
  const FourierFilter shrink =
      shear.replace_response(prior_.get_power().transform(WhiteNoiseShrinkage{min_sigma_}));
  const Tensor weight = multiply(whitening_, whitening_);
  Tensor peaks = Tensor::zeros(field_.context(), field_.map_shape());
  Tensor gaussian = peaks;
  const auto compute_gradient = [&](const Tensor& factors) {
    return shear.apply_transposed(multiply_planes(factors, gamma - shear(peaks + gaussian)));
  };
  for (Index i = 0; i < iteration_count_; ++i) {
    const Tensor residual = compute_gradient(whitening_);
    for (const Plane& plane : planes_) {
      if (!plane.support) continue;
      peaks = peaks + plane.synthesis(multiply(plane.support, plane.analysis(residual)));
    }
    peaks = leaky_relu(peaks, 0);
    gaussian = shrink(gaussian + compute_gradient(weight));
    progress("mapping", i + 1, iteration_count_);
  }
  return peaks + gaussian;
}

}  // namespace skytape
