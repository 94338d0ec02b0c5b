#pragma once

#include <memory>

#include "autograd/launch.h"

namespace skytape {

// Unnormalised transforms between real images and their [height, width / 2 + 1] spectra.
// The inverse overwrites the spectra.
struct Fft {
  bool is_inverse;
  Index image_count, height, width;
  float* images;
  float* spectra;
  std::shared_ptr<void>* backend_state;  // FFTW plans for this size, created on first use

  void on_cpu(Context& context) const;
  void on_cuda(Context& context) const;
};

// The layout of half spectra. A mode in an edge column has its conjugate in that column too.
struct SpectrumGrid {
  Index response_count, plane_count, height, width;  // image i takes response i % response_count
  float edge_factor;

  SKYTAPE_PORTABLE Index get_half_width() const { return width / 2 + 1; }
  SKYTAPE_PORTABLE float get_factor(Index column) const {
    return column * (2 * column - width) == 0 ? edge_factor : 1;  // no branch, so it is vectorised
  }
};

// Multiplies spectra by the response. The extent is [images · plane_count · height, half width].
struct MultiplySpectrum {
  SpectrumGrid grid;
  const float* multipliers;
  const float* in;
  float* out;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    const Index row_count = grid.plane_count * grid.height;
    const Index row = i.row / row_count * grid.height + i.row % grid.height;
    const float* z = in + 2 * (row * grid.get_half_width() + i.column);
    const float* m =
        multipliers +
        2 * (i.row % (grid.response_count * row_count) * grid.get_half_width() + i.column);
    out[2 * i] = grid.get_factor(i.column) * (m[0] * z[0] - m[1] * z[1]);
    out[2 * i + 1] = grid.get_factor(i.column) * (m[0] * z[1] + m[1] * z[0]);
  }
};
SKYTAPE_KERNEL(ForEach<MultiplySpectrum>);

// The adjoint of MultiplySpectrum. To avoid a branch, a single plane is added twice and halved.
struct MultiplySpectrumAdjoint {
  SpectrumGrid grid;
  float gain;
  const float* multipliers;
  const float* in;
  float* out;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    const Index y = i.row % grid.height;
    const float* z =
        in + 2 * (((i.row - y) * grid.plane_count + y) * grid.get_half_width() + i.column);
    const Index response_row =
        (i.row - y) % (grid.response_count * grid.height) * grid.plane_count + y;
    const float* m = multipliers + 2 * (response_row * grid.get_half_width() + i.column);
    const Index last = 2 * (grid.plane_count - 1) * grid.height * grid.get_half_width();
    const float factor =
        gain * grid.get_factor(i.column) / static_cast<float>(3 - grid.plane_count);
    out[2 * i] =
        factor * (m[0] * z[0] + m[1] * z[1] + (m[last] * z[last] + m[last + 1] * z[last + 1]));
    out[2 * i + 1] =
        factor * (m[0] * z[1] - m[1] * z[0] + (m[last] * z[last + 1] - m[last + 1] * z[last]));
  }
};
SKYTAPE_KERNEL(ForEach<MultiplySpectrumAdjoint>);

// Expands each quadrant of gains into a response. The extent has the rows of all responses.
template <bool kHasBase>
struct ScaleResponse {
  SpectrumGrid grid;
  const float* base;  // one response; the identity is used unless kHasBase
  const float* gains;
  float* multipliers;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    const Index row_count = grid.plane_count * grid.height;
    const Index y = i.row % grid.height;
    const Index gain_row = i.row / row_count * (grid.height / 2 + 1) + std::min(y, grid.height - y);
    const float gain = gains[gain_row * grid.get_half_width() + i.column];
    const Index k = 2 * (i.row % row_count * grid.get_half_width() + i.column);
    multipliers[2 * i] =
        gain * (kHasBase ? base[k] : 1 / static_cast<float>(row_count * grid.width));
    multipliers[2 * i + 1] = kHasBase ? gain * base[k + 1] : 0;
  }
};
SKYTAPE_KERNEL(ForEach<ScaleResponse<true>>);
SKYTAPE_KERNEL(ForEach<ScaleResponse<false>>);

}  // namespace skytape
