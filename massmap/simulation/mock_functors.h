#pragma once

// Element-wise functors for a batch of mock convergence maps. Rows are maps.

#include "massmap/linear/spectrum_functors.h"

namespace skytape {

struct MockParameters {
  float halo_bias;
  double empty_beam;      // -κ of a line of sight with no matter
  float white_noise_rms;  // of unresolved haloes, and of shot noise
  double blur_pixels;     // the rms of the resolution
};

// For ModePower::transform: from white noise to the density contrast, averaged over pixels.
struct ContrastGain {
  const MockParameters* mocks;

  SKYTAPE_PORTABLE double operator()(Index item, float power, Frequency k) const {
    return std::sqrt(static_cast<double>(power)) * gaussian_response(k, 0.29) /
           mocks[item].empty_beam;
  }
};
SKYTAPE_KERNEL(ForEach<TransformModes<ContrastGain>>);

struct ResolutionGain {
  const MockParameters* mocks;

  SKYTAPE_PORTABLE double operator()(Index item, float /*power*/, Frequency k) const {
    return gaussian_response(k, mocks[item].blur_pixels);
  }
};
SKYTAPE_KERNEL(ForEach<TransformModes<ResolutionGain>>);

// Divides out a spectrum of power ratios.
struct InverseExcessGain {
  ModeGrids grids;

  SKYTAPE_PORTABLE double operator()(Index item, float excess, Frequency /*k*/) const {
    return excess > 0 ? 1 / std::sqrt(square(grids.get_pixel_arcmin(item) * kArcmin) * excess) : 0;
  }
};
SKYTAPE_KERNEL(ForEach<TransformModes<InverseExcessGain>>);

// exp(bias · contrast), with the haloes' bias or with none.
struct ExponentiateContrast {
  const MockParameters* mocks;
  bool is_biased;
  const float* contrast;
  float* density;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    density[i] = expf((is_biased ? mocks[i.row].halo_bias : 1) * contrast[i]);
  }
};
SKYTAPE_KERNEL(ForEach<ExponentiateContrast>);

// The haloes contribute part of the linear power, and diffuse matter the remainder.
struct AddDiffuseMatter {
  const MockParameters* mocks;
  const float* halo_means;
  const float* density;
  const float* noise;
  float* kappa;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    const MockParameters& mock = mocks[i.row];
    const float diffuse =
        std::max(0.0F, static_cast<float>(mock.empty_beam) - mock.halo_bias * halo_means[i.row]);
    kappa[i] += density[i] * (diffuse + mock.white_noise_rms * noise[i]);
  }
};
SKYTAPE_KERNEL(ForEach<AddDiffuseMatter>);

// A mode's measured power, and its target.
struct MeasuredAndTargetPower {
  ModeGrids grids;
  const float* spectra;
  const float* target;

  SKYTAPE_PORTABLE ModeBand operator()(Index item, Index y, Index x) const {
    const float* mode = spectra + 2 * ((item * grids.height + y) * grids.column_count() + x);
    const Index row = item * grids.row_count() + std::min(y, grids.height - y);
    return {0, 0, square(mode[0]) + square(mode[1]), target[row * grids.column_count() + x]};
  }
};
SKYTAPE_KERNEL(ForEach<SumBandRow<MeasuredAndTargetPower>>);

// A table of each map's power over its target, in merged bands that hold enough modes to average.
// It has band_count + 1 rows, and is flat beyond the last band.
struct TabulateExcessPower {
  const ModeBand* bands;
  Index band_count, pixel_count;
  double* tables;

  SKYTAPE_PORTABLE void operator()(Index item) const {
    constexpr double kMinModeCount = 40;
    double* ell = tables + 2 * item * (band_count + 1);
    double* ratio = ell + band_count + 1;
    Index size = 0;
    ModeBand sum;
    for (Index b = 0; b < band_count; ++b) {
      sum += bands[item * band_count + b];
      if (sum.mode_count < kMinModeCount && (b + 1 < band_count || size > 0)) continue;
      ell[size] = sum.get_ell();
      ratio[size++] =
          sum.first_sum / static_cast<double>(pixel_count) / std::fmax(sum.second_sum, 1e-30);
      sum = {};
    }
    for (; size <= band_count; ++size) {
      ell[size] = 1e9 * static_cast<double>(size);
      ratio[size] = ratio[size - 1];
    }
  }
};
SKYTAPE_KERNEL(ForEach<TabulateExcessPower>);

}  // namespace skytape
