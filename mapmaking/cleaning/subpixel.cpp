#include "mapmaking/cleaning/subpixel.h"

#include "mapmaking/cleaning/subpixel_functors.h"
#include "mapmaking/decoder/cell_grid.h"
#include "mapmaking/decoder/prior.h"
#include "mapmaking/scan/pixel_geometry.h"
#include "mapmaking/scan/pointing_matrix.h"
#include "ops/segments/segment_functors.h"

namespace skytape {
namespace {

SharedSpan<RingPointing> fit_ring_pointing(const Scan& scan, const SharedSpan<LocalSky>& sky) {
  Context& context = *scan.context;
  const GridSampler sectors(scan, {0, kSectorsPerRing}, InterpolationKind::kConstant);
  const Index cell_count = sectors.shape().size();
  const auto accumulate = [&](const PixelChunk& chunk, double* sums) {
    const Interpolation cells = sectors.make_interpolation(chunk);
    std::array<Samples, kSectorSumCount - kSectorCosine> values;
    for (Samples& column : values) column = chunk.allocate_samples();
    reduce_segments(chunk.context, chunk.pixels,
                    ComputePointingInputs{sky.data() + chunk.first_pixel, chunk.phase,
                                          values[0].data(), values[1].data(), values[2].data(),
                                          values[3].data(), values[4].data()});
    cells.accumulate_adjoint(nullptr, chunk.weight, sums + kSectorWeight * cell_count);
    cells.accumulate_adjoint(chunk.weight, chunk.phase, sums + kSectorPhase * cell_count);
    for (Index kind = kSectorCosine; const Samples& column : values) {
      cells.accumulate_adjoint(chunk.weight, column.data(), sums + kind++ * cell_count);
    }
  };
  const SharedSpan<double> sums =
      scan.sum_chunks(kSectorSumCount * cell_count, scan.chunks, accumulate);
  const Index ring_count = std::ssize(scan.rings);
  const SharedSpan<RingPointing> pointing(context, ring_count);
  for_each(context, ring_count, FitRingPointing{sums.data(), ring_count, pointing.data()});
  return pointing;
}

// The terms minus their best-fitting skies.
std::vector<Samples> evaluate_terms(const PixelChunk& chunk,
                                    const SharedSpan<RingPointing>& pointing,
                                    const SharedSpan<LocalSky>& sky) {
  std::vector terms{chunk.allocate_samples(), chunk.allocate_samples(), chunk.allocate_samples()};
  reduce_segments(
      chunk.context, chunk.pixels,
      EvaluateSubpixelTerms{pointing.data(), sky.data() + chunk.first_pixel, chunk.ring,
                            chunk.phase, terms[0].data(), terms[1].data(), terms[2].data()});
  for (const Samples& term : terms) PointingMatrix(chunk).remove_sky(term);
  return terms;
}

// For each contrast bin, the residual variance of the low-contrast half of the sky over the bin's.
std::vector<float> compute_weight_factors(const Scan& scan, const LazySignal& residual,
                                          const SharedSpan<LocalSky>& sky) {
  const auto sums =
      scan.sum_to_host(2 * kContrastBinCount, [&](const PixelChunk& chunk, double* sum) {
        const Interpolation bins = make_contrast_interpolation(chunk, sky);
        const Samples squares = residual(chunk);
        chunk.for_each_observation(MultiplySamples{squares.data(), squares.data()});
        bins.accumulate_adjoint(chunk.weight, squares.data(), sum);
        bins.accumulate_adjoint(nullptr, make_constant_signal(1)(chunk).data(),
                                sum + kContrastBinCount);
      });
  const auto counts = sums.subspan(kContrastBinCount);
  double baseline_sum = 0;
  double baseline_count = 0;
  int bin = 0;
  for (; 2 * baseline_count < static_cast<double>(scan.total.fitted_count); ++bin) {
    baseline_sum += sums[bin];
    baseline_count += counts[bin];
  }
  // Factors are non-increasing in contrast, which limits the noise in the sparse top bins.
  constexpr float kMinFactor = 1e-6F;
  std::vector<float> factors(kContrastBinCount, 1);
  for (; bin < kContrastBinCount; ++bin) {
    const double ratio =
        sums[bin] > 0 ? baseline_sum / baseline_count * counts[bin] / sums[bin] : 1;
    factors[bin] = std::clamp(static_cast<float>(ratio), kMinFactor, factors[bin - 1]);
  }
  return factors;
}

void reduce_weights(Scan& scan, const LazySignal& residual, const SharedSpan<LocalSky>& sky) {
  Context& context = *scan.context;
  const Array factors(context, compute_weight_factors(scan, residual, sky));
  const SharedSpan<float> pixel_factors(context, scan.pixel_count());
  for_each(context, scan.pixel_count(),
           GetWeightFactors{sky.data(), factors.data(), pixel_factors.data()});
  scan.scale_pixel_weights(pixel_factors);
}

// The terms' amplitudes, or none if the data do not hold them.
std::vector<double> fit_amplitudes(const Scan& scan, TemplateFit& fit,
                                   const SharedSpan<RingPointing>& pointing,
                                   const SharedSpan<LocalSky>& sky) {
  constexpr double kTolerance = 1e-2;  // the terms themselves are less accurate
  const auto evaluate = [&](const PixelChunk& chunk) {
    return evaluate_terms(chunk, pointing, sky);
  };
  const TemplateSolver::Update update =
      fit.fit_shared_terms({kSubpixelTermCount, evaluate}, kTolerance);

  // A real sky has an amplitude near one. A sky sampled at pixel centres has zero, apart from
  // chance correlations with side lobes and drifts.
  constexpr double kMinAmplitude = 0.5;
  constexpr double kMinChiSquare = 50;
  const auto count = static_cast<double>(scan.total.fitted_count);
  if (update.step.terms[0] < kMinAmplitude ||
      update.explained * count < kMinChiSquare * update.residual) {
    return {};
  }
  // Side lobes vary inside pixels too, so a map that holds little else would pass those tests.
  constexpr double kMinSkyToSignal = 4;
  const LazySignal correction = fit.make_correction();
  const SharedSpan<float> map = scan.compute_cleaned_map(correction).values;
  const double sky_variance = scan.compute_mean_square(
      [&](const PixelChunk& chunk) { return chunk.broadcast(map.data() + chunk.first_pixel); });
  const double signal = analyse_residual(scan, remove_sky(make_data_signal() - correction)).signal;
  return sky_variance < kMinSkyToSignal * signal ? std::vector<double>() : update.step.terms;
}

}  // namespace

double remove_subpixel_structure(Scan& scan, TemplateFit& fit, SharedSpan<LocalSky> sky) {
  if (!scan.has_spin) return 0;  // the positions in a pixel come from each ring's circle
  const SharedSpan<RingPointing> pointing = fit_ring_pointing(scan, sky);
  std::vector<double> amplitudes = fit_amplitudes(scan, fit, pointing, sky);
  if (!amplitudes.empty() && scan.has_samples) {
    // Drifts that ring offsets leave in the map also vary inside pixels, so repeat without them.
    fit.fit_baselines(make_constant_signal(0));
    sky = compute_local_sky(scan, fit.make_correction());
    amplitudes = fit_amplitudes(scan, fit, pointing, sky);
  }
  if (amplitudes.empty()) return 0;

  scan.for_each_chunk(scan.chunks, [&](const PixelChunk& chunk) {
    const auto terms = evaluate_terms(chunk, pointing, sky);
    for (int a = 0; a < kSubpixelTermCount; ++a) {
      chunk.for_each_observation(AddScaledSamples{static_cast<float>(-amplitudes[a]),
                                                  terms[a].data(),
                                                  scan.difference.data() + chunk.first});
    }
  });
  reduce_weights(scan, remove_sky(make_data_signal() - fit.make_correction()), sky);
  scan.has_subpixel_term = true;
  return amplitudes[0];
}

}  // namespace skytape
