#include "ops/fourier/fourier_filter.h"

#include "base/uninitialised_vector.h"
#include "ops/fourier/fft_kernels.h"
#include "ops/linear.h"

namespace skytape {

Index find_fast_fft_size(Index min_size, Index multiple) {
  for (Index candidate = round_up(min_size, multiple);; candidate += multiple) {
    Index cofactor = candidate;
    for (const Index prime : {2, 3, 5}) {
      while (cofactor % prime == 0) cofactor /= prime;
    }
    if (cofactor == 1 || cofactor == 7) return candidate;
  }
}

FourierFilter::FourierFilter(Context& context, Index height, Index width, Index plane_count,
                             const Response& response)
    : FourierFilter(height, width) {
  set_response(context, plane_count, response);
}

FourierFilter FourierFilter::with_response(Index plane_count, const Response& response) const {
  FourierFilter result = *this;
  result.set_response(multipliers_.context(), plane_count, response);
  return result;
}

template <bool kKeepsResponse>
FourierFilter FourierFilter::apply_gains(const Tensor& gains) const {
  const Index half_width = width_ / 2 + 1;
  require(gains.shape() == Shape{gains.shape()[0], height_ / 2 + 1, half_width},
          "fourier filter: expected gains of [g, {}, {}], got {}", height_ / 2 + 1, half_width,
          gains.shape());
  FourierFilter result = *this;
  result.response_count_ = gains.shape()[0];
  result.plane_count_ = kKeepsResponse ? plane_count_ : 1;
  const Index row_count = result.response_count_ * result.plane_count_ * height_;
  result.multipliers_ = Array<float>(gains.context(), 2 * row_count * half_width);
  for_each(
      gains.context(), {row_count, half_width},
      ScaleResponse<kKeepsResponse>{{result.response_count_, result.plane_count_, height_, width_},
                                    multipliers_.data(),
                                    gains.data(),
                                    result.multipliers_.data()});
  return result;
}

FourierFilter FourierFilter::replace_response(const Tensor& gains) const {
  return apply_gains<false>(gains);
}

FourierFilter FourierFilter::scale_response(const Tensor& gains) const {
  require(response_count_ == 1, "fourier filter: expected one response to scale, got {}",
          response_count_);
  return apply_gains<true>(gains);
}

// The real and imaginary output planes use the response's Hermitian and anti-Hermitian components.
void FourierFilter::set_response(Context& context, Index plane_count, const Response& response) {
  require(plane_count == 1 || plane_count == 2, "fourier filter: expected 1 or 2 planes, got {}",
          plane_count);
  const Index half_width = width_ / 2 + 1;
  const double scale = 0.5 / static_cast<double>(height_ * width_);
  UninitialisedVector<float> multipliers(2 * plane_count * height_ * half_width);
#pragma omp parallel for schedule(static)
  for (Index y = 0; y < height_; ++y) {
    for (Index x = 0; x < half_width; ++x) {
      const auto positive = response({compute_frequency(y, height_), compute_frequency(x, width_)});
      const auto negative = std::conj(response({compute_frequency((height_ - y) % height_, height_),
                                                compute_frequency((width_ - x) % width_, width_)}));
      const std::array components{positive + negative,
                                  (positive - negative) * std::complex(0.0, -1.0)};
      for (Index plane = 0; plane < plane_count; ++plane) {
        float* multiplier = &multipliers[2 * ((plane * height_ + y) * half_width + x)];
        multiplier[0] = static_cast<float>(scale * components[plane].real());
        multiplier[1] = static_cast<float>(scale * components[plane].imag());
      }
    }
  }
  plane_count_ = plane_count;
  response_count_ = 1;
  multipliers_ = Array<float>(context, std::ssize(multipliers));
  multipliers_.write(multipliers);
}

Shape FourierFilter::get_output_shape(Index image_count) const {
  return plane_count_ == 1 ? Shape{image_count, height_, width_}
                           : Shape{image_count, plane_count_, height_, width_};
}

Tensor FourierFilter::operator()(const Tensor& x) const {
  const Index image_count = x.shape()[0];
  require(x.shape() == Shape{image_count, height_, width_},
          "fourier filter: expected [n, {}, {}], got {}", height_, width_, x.shape());
  return apply_linear(*this, x, get_output_shape(image_count));
}

Tensor FourierFilter::apply_transposed(const Tensor& y) const {
  const Index image_count = y.shape()[0];
  require(y.shape() == get_output_shape(image_count), "fourier filter: expected {}, got {}",
          get_output_shape(image_count), y.shape());
  return apply_linear(Transposed<FourierFilter>{*this}, y, {image_count, height_, width_});
}

Tensor FourierFilter::compute_spectra(const Tensor& images) const {
  const Index image_count = images.size() / (height_ * width_);
  Tensor spectra(images.context(), {image_count, height_, width_ / 2 + 1, 2});
  launch(images.context(),
         Fft{false, image_count, height_, width_, images.data(), spectra.data(), plans_.get()});
  return spectra;
}

void FourierFilter::invert_spectra(const Tensor& spectra, const Tensor& images) const {
  launch(images.context(), Fft{true, spectra.shape()[0], height_, width_, images.data(),
                               spectra.data(), plans_.get()});
}

Tensor FourierFilter::multiply_spectra(const Tensor& spectra, float edge_factor) const {
  Tensor out(spectra.context(),
             spectra.shape().with_dimension(0, spectra.shape()[0] * plane_count_));
  for_each(out.context(), {out.shape()[0] * height_, out.shape()[2]},
           MultiplySpectrum{{response_count_, plane_count_, height_, width_, edge_factor},
                            multipliers_.data(),
                            spectra.data(),
                            out.data()});
  return out;
}

Tensor FourierFilter::multiply_adjoint(const Tensor& spectra, float gain, float edge_factor) const {
  Tensor out(spectra.context(),
             spectra.shape().with_dimension(0, spectra.shape()[0] / plane_count_));
  for_each(out.context(), {out.shape()[0] * height_, out.shape()[2]},
           MultiplySpectrumAdjoint{{response_count_, plane_count_, height_, width_, edge_factor},
                                   gain,
                                   multipliers_.data(),
                                   spectra.data(),
                                   out.data()});
  return out;
}

void FourierFilter::apply(const Tensor& x, const Tensor& y) const {
  invert_spectra(multiply_spectra(compute_spectra(x), 1), y);
}
void FourierFilter::adjoint(const Tensor& y, const Tensor& x) const {
  invert_spectra(multiply_adjoint(compute_spectra(y), 1, 1), x);
}

Tensor FourierFilter::apply_to_modes(const Tensor& modes) const {
  Tensor y(modes.context(), get_output_shape(modes.shape()[0]));
  invert_spectra(multiply_spectra(modes, std::numbers::sqrt2_v<float>), y);
  return y;
}

Tensor FourierFilter::project_to_modes(const Tensor& y) const {
  // Cancels the 1 / size in the multipliers, which only the inverse transform needs.
  return multiply_adjoint(compute_spectra(y), static_cast<float>(height_ * width_),
                          1 / std::numbers::sqrt2_v<float>);
}

}  // namespace skytape
