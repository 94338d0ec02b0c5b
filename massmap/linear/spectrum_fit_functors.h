#pragma once

// The steps of the spectrum fit: a posterior mean over a grid of shapes and amplitudes.

#include "massmap/linear/field_functors.h"
#include "massmap/linear/shear_response.h"
#include "massmap/linear/spectrum_functors.h"

namespace skytape {

// The E and B power of a mode of the weighted shear.
struct ShearModePower {
  ModeGrids grids;
  const float* spectra;  // [items, 2, height, columns] complex

  SKYTAPE_PORTABLE ModeBand operator()(Index item, Index y, Index x) const {
    const Index plane_size = 2 * grids.height * grids.column_count();
    const float* g1 = spectra + 2 * (item * plane_size + y * grids.column_count() + x);
    const float* g2 = g1 + plane_size;
    const auto [c, s] = compute_shear_response(grids.get_frequency(y, x));
    const double scale = 1 / static_cast<double>(grids.height * grids.width);
    return {0, 0, scale * (square(c * g1[0] + s * g2[0]) + square(c * g1[1] + s * g2[1])),
            scale * (square(c * g2[0] - s * g1[0]) + square(c * g2[1] - s * g1[1]))};
  }
};
SKYTAPE_KERNEL(ForEach<SumBandRow<ShearModePower>>);

// The shapes are seven break multipoles at each of three blurs.
struct SpectrumShape {
  static constexpr Index kCount = 21, kAmplitudeCount = 151;

  SKYTAPE_PORTABLE explicit SpectrumShape(Index index) {
    const Index blur = index / 7;
    const double log_break = 0.4 * static_cast<double>(index % 7 - 3);
    model.break_ell *= std::exp(log_break);
    model.resolution_arcmin = 0.2 * static_cast<double>(blur);
    log_prior = std::log(blur == 0 ? 0.6 : 0.2) - square(log_break / 0.5) / 2;
  }

  SKYTAPE_PORTABLE static double get_log_amplitude(Index index) {
    return 0.07 * static_cast<double>(index - 90);
  }

  SpectrumModel model;
  double log_prior;
};

struct FitData {
  ModeGrids grids;
  const SurveyWeights* weights;  // as many as the grids have pixel sizes
  const ModeBand* bands;
  Index band_count;

  SKYTAPE_PORTABLE SurveyWeights get_weights(Index item) const {
    return weights[item % grids.pixel_size_count];
  }
};

// A shape's power in each band after weighting; the weights' scatter only adds white noise. Rows
// are the shapes of all items.
struct PredictBandPower {
  FitData data;
  double* power;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    const Index item = i.row / SpectrumShape::kCount;
    const ModeBand band = data.bands[item * data.band_count + i.column];
    const double arcmin = data.grids.get_pixel_arcmin(item);
    const SurveyWeights weights = data.get_weights(item);
    const SpectrumModel model = SpectrumShape(i.row % SpectrumShape::kCount).model;
    power[i] = band.mode_count > 0 ? weights.mean * weights.local / square(arcmin * kArcmin) *
                                         model.compute_power(band.get_ell(), arcmin)
                                   : 0;
  }
};
SKYTAPE_KERNEL(ForEach<PredictBandPower>);

// Whittle's likelihood times the prior. Rows are the shapes of all items, and columns amplitudes.
struct ComputeLogOdds {
  FitData data;
  const double* band_power;
  double* log_odds;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    const Index item = i.row / SpectrumShape::kCount;
    const ModeBand* bands = data.bands + item * data.band_count;
    const SurveyWeights weights = data.get_weights(item);

    // The B mode measures the noise, so a small error in SIGMA is not fitted as signal.
    ModeBand total_band;
    for (Index b = 0; b < data.band_count; ++b) total_band += bands[b];
    const double noise =
        std::fmax(total_band.second_sum / total_band.mode_count, 1e-30 * square(weights.local));

    const double log_amplitude = SpectrumShape::get_log_amplitude(i.column);
    const double amplitude = std::exp(log_amplitude);
    double cost = 0;
    for (Index b = 0; b < data.band_count; ++b) {
      const double expected = amplitude * band_power[i.row * data.band_count + b] + noise;
      cost += bands[b].first_sum / expected + bands[b].mode_count * std::log(expected);
    }
    // Most skies are within a factor of a few of the model. The broad tail is for null tests.
    const double amplitude_prior = std::exp(-square(log_amplitude / 0.7) / 2) +
                                   0.02 * std::exp(-square(log_amplitude / 3) / 2);
    // A mask leaves fewer independent modes than the grid has.
    log_odds[i] = SpectrumShape(i.row % SpectrumShape::kCount).log_prior +
                  std::log(amplitude_prior) - weights.mean / weights.local * cost;
  }
};
SKYTAPE_KERNEL(ForEach<ComputeLogOdds>);

struct ShapePosterior {
  double log_odds, mean_amplitude;
};

struct MarginaliseAmplitude {
  const double* log_odds;
  ShapePosterior* shapes;

  SKYTAPE_PORTABLE void operator()(Index shape) const {
    const double* row = log_odds + shape * SpectrumShape::kAmplitudeCount;
    double maximum = row[0];
    for (Index k = 0; k < SpectrumShape::kAmplitudeCount; ++k) maximum = std::fmax(maximum, row[k]);
    double total = 0;
    double moment = 0;
    for (Index k = 0; k < SpectrumShape::kAmplitudeCount; ++k) {
      total += std::exp(row[k] - maximum);
      moment += std::exp(row[k] - maximum + SpectrumShape::get_log_amplitude(k));
    }
    shapes[shape] = {maximum + std::log(total), moment / total};
  }
};
SKYTAPE_KERNEL(ForEach<MarginaliseAmplitude>);

// Rows are items, and columns the rows of their tables.
struct AverageShapes {
  ModeGrids grids;
  const ShapePosterior* shapes;
  Index table_size;
  double* tables;
  float* amplitudes;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    const ShapePosterior* posteriors = shapes + i.row * SpectrumShape::kCount;
    double maximum = posteriors[0].log_odds;
    for (Index k = 0; k < SpectrumShape::kCount; ++k) {
      maximum = std::fmax(maximum, posteriors[k].log_odds);
    }
    const double ell = SpectrumModel::get_table_ell(i.column);
    double total = 0;
    double amplitude = 0;
    double power = 0;
    for (Index k = 0; k < SpectrumShape::kCount; ++k) {
      const double odds = std::exp(posteriors[k].log_odds - maximum);
      total += odds;
      amplitude += odds * posteriors[k].mean_amplitude;
      power += odds * posteriors[k].mean_amplitude *
               SpectrumShape(k).model.compute_power(ell, grids.get_pixel_arcmin(i.row));
    }
    tables[2 * i.row * table_size + i.column] = ell;
    tables[(2 * i.row + 1) * table_size + i.column] = power / total;
    if (i.column == 0) amplitudes[i.row] = static_cast<float>(amplitude / total);
  }
};
SKYTAPE_KERNEL(ForEach<AverageShapes>);

}  // namespace skytape
