#pragma once

// Element-wise functors for power spectra and for the Fourier modes of a batch of grids.

#include <cmath>
#include <numbers>

#include "autograd/launch.h"
#include "ops/fourier/frequency.h"

namespace skytape {

inline constexpr double kArcmin = std::numbers::pi / 10800;

SKYTAPE_PORTABLE inline double compute_multipole(Frequency k, double pixel_arcmin) {
  return 2 * std::numbers::pi * std::sqrt(k.x * k.x + k.y * k.y) / (pixel_arcmin * kArcmin);
}

// C_ℓ as a table, interpolated as a power law. It is flat below the table and falls as ℓ⁻² above.
struct SpectrumView {
  const double* ell;
  const double* power;
  Index size;

  SKYTAPE_PORTABLE double operator()(double query) const {
    if (query <= ell[0]) return power[0];
    if (query >= ell[size - 1]) return power[size - 1] * square(ell[size - 1] / query);
    const Index upper = find_upper_bound(ell, size, query);
    const double lower_ell = ell[upper - 1];
    const double low = power[upper - 1];
    const double high = power[upper];
    if (lower_ell * low * high == 0) {
      return low + (high - low) * (query - lower_ell) / (ell[upper] - lower_ell);
    }
    return low *
           std::pow(high / low, std::log(query / lower_ell) / std::log(ell[upper] / lower_ell));
  }
};

// A broken power law that approximates a range of cosmologies and source redshifts. The defaults
// follow N-body convergence for sources near redshift 1.
struct SpectrumModel {
  double amplitude = 1;
  double break_ell = 3500;
  double resolution_arcmin = 0;  // the rms of a Gaussian blur

  // The square pixel's window, averaged over directions, is close to a Gaussian.
  SKYTAPE_PORTABLE double compute_power(double ell, double pixel_arcmin) const {
    constexpr double kPivot = 2000;
    constexpr double kPivotPower = 1.6e-10;
    constexpr double kPlateauEll = 50;
    return amplitude * kPivotPower * (kPivot + kPlateauEll) / (ell + kPlateauEll) *
           std::pow((break_ell + kPivot) / (break_ell + ell), 1.4) *
           std::exp(-square(ell * kArcmin) *
                    (square(pixel_arcmin) / 12 + square(resolution_arcmin)));
  }

  // Its tables are geometric in ℓ, and reach past the corner of the grid's spectrum.
  SKYTAPE_PORTABLE static double get_table_ell(Index row) {
    return std::pow(1.1, static_cast<double>(row));
  }
  static Index count_table_rows(double pixel_arcmin) {
    return 1 + std::lround(std::ceil(std::log(compute_multipole({0.5, 0.5}, pixel_arcmin)) /
                                     std::log(1.1)));
  }
};

// Grids of one size. Item i has pixels of pixel_arcmin[i % pixel_size_count]. A quantity that is
// even along both axes is stored for one quadrant of the modes.
struct ModeGrids {
  Index height, width;
  const double* pixel_arcmin;
  Index pixel_size_count;

  SKYTAPE_PORTABLE Index row_count() const { return height / 2 + 1; }
  SKYTAPE_PORTABLE Index column_count() const { return width / 2 + 1; }
  SKYTAPE_PORTABLE double get_pixel_arcmin(Index item) const {
    return pixel_arcmin[item % pixel_size_count];
  }
  SKYTAPE_PORTABLE Frequency get_frequency(Index y, Index x) const {
    return {compute_frequency(y, height), compute_frequency(x, width)};
  }
};

// Rows are the rows of all quadrants. The mean of a map has no power.
struct EvaluateModePower {
  ModeGrids grids;
  const double* tables;  // [table_count, 2, table_size]
  Index table_count, table_size;
  float* power;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    const Index item = i.row / grids.row_count();
    const double arcmin = grids.get_pixel_arcmin(item);
    const double ell =
        compute_multipole(grids.get_frequency(i.row % grids.row_count(), i.column), arcmin);
    const double* table = tables + item % table_count * 2 * table_size;
    const SpectrumView spectrum{table, table + table_size, table_size};
    power[i] = ell > 0 ? static_cast<float>(spectrum(ell) / square(arcmin * kArcmin)) : 0;
  }
};
SKYTAPE_KERNEL(ForEach<EvaluateModePower>);

// values = formula(item, power, frequency). Rows are the rows of all quadrants.
template <class Formula>
struct TransformModes {
  ModeGrids grids;
  Formula formula;
  const float* power;
  float* values;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    const Frequency k = grids.get_frequency(i.row % grids.row_count(), i.column);
    values[i] = static_cast<float>(formula(i.row / grids.row_count(), power[i], k));
  }
};

// A mode of a quadrant, times its multiplicity. Rows are items.
struct LoadMirroredMode {
  ModeGrids grids;
  const float* values;

  SKYTAPE_PORTABLE double operator()(Element i) const {
    const auto column_count = static_cast<std::int32_t>(grids.column_count());
    const std::int32_t y = static_cast<std::int32_t>(i.column) / column_count;
    const std::int32_t x = static_cast<std::int32_t>(i.column) % column_count;
    return (y == 0 || 2 * y == grids.height ? 1.0 : 2.0) *
           (x == 0 || 2 * x == grids.width ? 1.0 : 2.0) * values[i];
  }
};
SKYTAPE_KERNEL(SumRows<LoadMirroredMode>);

// Sums over the Fourier modes in a band of ℓ, which is a fifth of an e-fold wide.
struct ModeBand {
  static constexpr double kPerEFold = 5;

  double mode_count = 0;
  double log_ell = 0;
  double first_sum = 0, second_sum = 0;

  SKYTAPE_PORTABLE double get_ell() const { return std::exp(log_ell / mode_count); }

  SKYTAPE_PORTABLE void operator+=(const ModeBand& other) {
    mode_count += other.mode_count;
    log_ell += other.log_ell;
    first_sum += other.first_sum;
    second_sum += other.second_sum;
  }
};

// In a row of a half spectrum, a band is a range of columns. This sums terms(item, y, x), which is
// a ModeBand's two sums, over that range. Rows are the bands of all items, and columns are y.
template <class Terms>
struct SumBandRow {
  ModeGrids grids;
  Index band_count;
  Terms terms;
  ModeBand* row_sums;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    const Index item = i.row / band_count;
    const Index band = i.row % band_count;
    const double log_unit = std::log(compute_multipole({1, 0}, grids.get_pixel_arcmin(item)));
    const auto max_size = static_cast<double>(std::max(grids.height, grids.width));
    const double first_band = std::floor(ModeBand::kPerEFold * (log_unit - std::log(max_size)));
    const auto find_first_column = [&](Index b) {
      const double log_edge = (first_band + static_cast<double>(b)) / ModeBand::kPerEFold;
      const double squared =
          std::exp(2 * (log_edge - log_unit)) - square(compute_frequency(i.column, grids.height));
      const double column = static_cast<double>(grids.width) * std::sqrt(std::fmax(0.0, squared));
      return std::min(static_cast<Index>(std::ceil(column)), grids.column_count());
    };
    ModeBand sum;
    for (Index x = find_first_column(band), end = find_first_column(band + 1); x < end; ++x) {
      const Frequency k = grids.get_frequency(i.column, x);
      ModeBand mode = terms(item, i.column, x);
      mode.mode_count = 1;
      mode.log_ell = log_unit + logf(static_cast<float>(k.x * k.x + k.y * k.y)) / 2;
      sum += mode;
    }
    row_sums[i] = sum;
  }
};

struct SumBandRows {
  Index row_count;
  const ModeBand* row_sums;
  ModeBand* bands;

  SKYTAPE_PORTABLE void operator()(Index band) const {
    ModeBand sum;
    for (Index y = 0; y < row_count; ++y) sum += row_sums[band * row_count + y];
    bands[band] = sum;
  }
};
SKYTAPE_KERNEL(ForEach<SumBandRows>);

}  // namespace skytape
