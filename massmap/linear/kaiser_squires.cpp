#include "massmap/linear/kaiser_squires.h"

#include <cmath>
#include <limits>

#include "massmap/maps/quantile.h"
#include "ops/elementwise.h"

namespace skytape {

KaiserSquires::KaiserSquires(const ShearField& field, double fwhm_arcmin)
    : field_(field),
      e_filter_(field.shear().with_response(
          2, [rms = fwhm_arcmin / field.pixel_arcmin() / kFwhmPerRms](Frequency k) {
            return get_shear_gain(k) * gaussian_response(k, rms);
          })) {}

// The E mode of -iγ.
Tensor KaiserSquires::compute_b_mode(const Tensor& gamma) const {
  const Tensor rotated(gamma.context(), gamma.shape());
  for_each(gamma.context(), {2 * gamma.shape()[0], field_.pixel_count()},
           RotateShear{field_.pixel_count(), gamma.data(), rotated.data()});
  return compute_e_mode(rotated);
}

// The variance is σ² convolved with the squared modulus of the kernel.
std::vector<float> KaiserSquires::compute_inverse_noise() const {
  const Index pixel_count = field_.pixel_count();
  const Shape shape = field_.weight().shape();
  // Temporaries are short-lived and of one map's size, so that they reuse the mapping's blocks.
  const std::vector<float> spectrum = [&] {
    const Tensor kernel = e_filter_(field_.make_impulse());
    const Tensor real(kernel.slice(0, pixel_count), shape);
    const Tensor imaginary(kernel.slice(pixel_count, pixel_count), shape);
    return e_filter_.compute_spectra(multiply(real, real) + multiply(imaginary, imaginary)).read();
  }();
  const FourierFilter convolve = e_filter_.with_response(1, [&](Frequency k) {
    const auto get_index = [](double f, Index size) {
      return (std::lround(f * static_cast<double>(size)) + size) % size;
    };
    return spectrum[2 *
                    (get_index(k.x < 0 ? -k.y : k.y, field_.height()) * (field_.width() / 2 + 1) +
                     get_index(std::abs(k.x), field_.width()))];
  });
  const Tensor variance = field_.pad_to_grid(multiply(field_.sigma(), field_.sigma()));
  std::vector<float> values = field_.crop_to_field(convolve(variance)).read();
  const std::vector<float> coverage =  // of the mask, since Σ⁻¹ σ² is 1 where observed
      field_.crop_to_field(convolve(multiply(field_.weight(), variance))).read();

  // The map's mean is subtracted everywhere, so where few data contribute noise, as around an
  // isolated galaxy, that offset alone would be significant.
  constexpr double kMinRelativeCoverage = 0.15;  // a corner of the field has a quarter
  const Cube& sigma = field_.survey().sigma;
  const Index sample_step = 1 + sigma.pixel_count() / (1 << 16);
  auto observed = std::views::iota(Index{0}, sigma.pixel_count()) |
                  std::views::filter([&](Index i) { return sigma.values[i] > 0; });
  const double min_coverage =
      kMinRelativeCoverage * compute_quantile(observed | std::views::stride(sample_step), 0.5,
                                              [&](Index i) { return coverage[i]; });
  float min_variance = std::numeric_limits<float>::max();
  for (const Index i : observed) {
    if (coverage[i] >= min_coverage) min_variance = std::min(min_variance, values[i]);
  }
  for (Index i = 0; i < sigma.pixel_count(); ++i) {
    const bool has_data = coverage[i] >= min_coverage && values[i] >= min_variance && values[i] > 0;
    values[i] = has_data ? 1 / std::sqrt(values[i]) : 0;
  }
  return values;
}

}  // namespace skytape
