#pragma once

#include <complex>
#include <functional>
#include <memory>

#include "autograd/tensor.h"
#include "ops/fourier/frequency.h"

namespace skytape {

// The smallest multiple of `multiple`, at least `min_size`, that has only small prime factors.
Index find_fast_fft_size(Index min_size, Index multiple = 1);

// Multiplies real periodic images by a function of frequency. With two planes, the result is
// complex, stored as a real and an imaginary plane; with one, it is the real part.
class FourierFilter {
 public:
  using Response = std::function<std::complex<double>(Frequency)>;

  FourierFilter(Context& context, Index height, Index width, Index plane_count,
                const Response& response);

  // A filter without a response, for compute_spectra and replace_response.
  FourierFilter(Index height, Index width) : height_(height), width_(width) {}

  // A filter that shares the grid and FFT plans of this one.
  FourierFilter with_response(Index plane_count, const Response& response) const;

  // `gains` is [g, height / 2 + 1, width / 2 + 1]: g real responses that are even along both axes.
  // The new filter gives image i response i % g, alone or times this filter's single response.
  FourierFilter replace_response(const Tensor& gains) const;
  FourierFilter scale_response(const Tensor& gains) const;

  // The unnormalised half spectra of images of this size: [n, height, width / 2 + 1, 2].
  Tensor compute_spectra(const Tensor& images) const;

  // [n, height, width] → [n, height, width] for one plane, [n, 2, height, width] for two.
  Tensor operator()(const Tensor& x) const;
  Tensor apply_transposed(const Tensor& y) const;

  void apply(const Tensor& x, const Tensor& y) const;
  void adjoint(const Tensor& y, const Tensor& x) const;

  // Variants that represent x by its half spectrum, scaled to preserve inner products up to a
  // factor. They save a solver one transform in each direction. Not differentiable.
  Tensor apply_to_modes(const Tensor& modes) const;
  Tensor project_to_modes(const Tensor& y) const;

 private:
  template <bool kKeepsResponse>
  FourierFilter apply_gains(const Tensor& gains) const;
  void invert_spectra(const Tensor& spectra, const Tensor& images) const;
  Tensor multiply_spectra(const Tensor& spectra, float edge_factor) const;
  Tensor multiply_adjoint(const Tensor& spectra, float gain, float edge_factor) const;
  void set_response(Context& context, Index plane_count, const Response& response);
  Shape get_output_shape(Index image_count) const;

  Index height_, width_, plane_count_ = 0, response_count_ = 1;
  std::shared_ptr<std::shared_ptr<void>> plans_ = std::make_shared<std::shared_ptr<void>>();
  // [responses, planes, height, width / 2 + 1] complex, with the FFT's 1 / size.
  Array<float> multipliers_;
};

}  // namespace skytape
