#include "mapmaking/decoder/prior.h"

#include <algorithm>
#include <cmath>

#include "ops/elementwise.h"
#include "ops/fourier/fourier_filter.h"
#include "ops/solvers/conjugate_gradients.h"
#include "ops/solvers/smoothness.h"

namespace skytape {
namespace {

// An analysis of variance over a grid's cells.
struct CellVariance {
  SharedSpan<double> sums;  // each cell's weight, then each cell's weighted sum, on the device
  double noise;             // within cells, for a unit weight
  double signal;            // between cells, and at least its own sampling error
};

CellVariance analyse_variance(const Scan& scan, const LazySignal& values, const CellGrid& grid) {
  const LazySignal centred = remove_sky(values);
  const GridSampler sampler(scan, grid, InterpolationKind::kConstant);
  const Index cell_count = grid.size(scan);
  // Each cell's weight, then each cell's weighted sum, then the weighted sum of all squares.
  const auto sums = scan.sum_chunks(2 * cell_count + 1, [&](const PixelChunk& chunk, double* sum) {
    const Samples data = centred(chunk);
    const Interpolation interpolation = sampler.make_interpolation(chunk);
    interpolation.accumulate_adjoint(nullptr, chunk.weight, sum);
    interpolation.accumulate_adjoint(chunk.weight, data.data(), sum + cell_count);
    chunk.accumulate_dot(data, data, sum + 2 * cell_count);
  });
  Context& context = *scan.context;
  const Array<double> cell_sums(context, std::vector<double>(3));
  accumulate_rows(context, {3, cell_count},
                  CellVarianceTerms{sums.data(), sums.data() + cell_count}, cell_sums.data());
  const std::vector<double> terms = cell_sums.read();
  const double total_weight = terms[0];
  const double between_cells = terms[1];
  const double observed_count = terms[2];
  const double total_squares = sums.slice(2 * cell_count, 1).to_host(context)[0];
  const auto observation_count = static_cast<double>(scan.total.fitted_count);
  const double noise =
      (total_squares - between_cells) / std::max(1.0, observation_count - observed_count);
  const double signal =
      std::max(between_cells - observed_count * noise, std::sqrt(observed_count) * noise) /
      total_weight;
  return {sums, noise, signal};
}

double divide_variances(double noise, double signal) {
  return signal > 0 ? std::max(0.0, noise / signal) : 1;
}

// For each prior, the inverse square root of its spectrum plus a small eigenvalue of the loss.
FourierFilter make_preconditioner(const Scan& scan, const std::vector<Smoothness>& priors,
                                  Index row_count, Index column_count) {
  const double loss_eigenvalue = 0.1 * static_cast<double>(scan.total.fitted_count) /
                                 static_cast<double>(row_count * column_count);
  const auto compute_eigenvalue = [](Index k, Index size) {
    return 2 - 2 * std::cos(kTurn * compute_frequency(k, size));
  };
  std::vector<float> gains;
  for (const Smoothness& prior : priors) {
    for (Index y = 0; y <= row_count / 2; ++y) {
      for (Index x = 0; x <= column_count / 2; ++x) {
        const double penalty = prior.across_rows * compute_eigenvalue(y, row_count) +
                               prior.along_rows * compute_eigenvalue(x, column_count);
        gains.push_back(static_cast<float>(1 / std::sqrt(loss_eigenvalue + (x > 0 ? penalty : 0))));
      }
    }
  }
  return FourierFilter(row_count, column_count)
      .replace_response(
          {*scan.context, {std::ssize(priors), row_count / 2 + 1, column_count / 2 + 1}, gains});
}

}  // namespace

float compute_offset_penalty(const Scan& scan, const LazySignal& data) {
  // Weaker than a Gaussian prior, since a few offsets are outliers. Shrinking those would push the
  // fit into the near-null modes of the crossing loss.
  constexpr double kPenaltyFactor = 0.1;
  const CellVariance variance = analyse_variance(scan, data, {0, 1});
  return static_cast<float>(kPenaltyFactor * divide_variances(variance.noise, variance.signal));
}

ResidualStructure analyse_residual(const Scan& scan, const LazySignal& destriped) {
  constexpr Index kSectorCount = 16;
  constexpr Index kSectorsPerGroup = 4;
  constexpr Index kLagsPerMission = 512;
  constexpr double kMinSignificance = 4;
  const CellVariance variance = analyse_variance(scan, destriped, {0, kSectorCount});
  const Index ring_count = std::ssize(scan.rings);
  const Index cell_count = kSectorCount * ring_count;
  const Index lag = std::max<Index>(1, ring_count / scan.detector_count / kLagsPerMission);
  const Array<double> lag_sums(*scan.context, std::vector<double>(kRingLagSumCount));
  accumulate_rows(*scan.context, {kRingLagSumCount, cell_count},
                  RingLagTerms{variance.sums.data(), variance.sums.data() + cell_count, cell_count,
                               lag * kSectorCount, kSectorsPerGroup},
                  lag_sums.data());
  const std::vector<double> sums = lag_sums.read();
  // With few rings, neighbours are too far apart in time to predict each other.
  constexpr Index kMinRingsPerDetector = 50;
  if (sums[kLagTripleCount] == 0 || ring_count < kMinRingsPerDetector * scan.detector_count) {
    return {variance.noise, 0, variance.signal, true, variance.signal, true};
  }
  const double covariance = sums[kLagProduct] / sums[kLagWeight];
  const double error = std::sqrt(sums[kLagProductSquare]) / sums[kLagWeight];
  const double ring_noise = sums[kLagCurvatureSquare] / sums[kLagTripleCount];
  return {variance.noise, std::max(0.0, ring_noise - variance.noise), std::max(covariance, error),
          covariance > kMinSignificance * error, variance.signal};
}

GridPriors estimate_grid_priors(const Scan& scan, const LazySignal& destriped, const CellGrid& grid,
                                float ring_penalty, bool prefers_gaussian) {
  // The weights of ∬ (∂c/∂phase)² and ∬ (∂c/∂time)², with both axes running from 0 to 1. Side lobes
  // are smooth along a ring, but have sharp ridges in time.
  constexpr double kPhaseWeight = 8;
  constexpr double kTimeWeight = 0.02;
  // Empirical, from the scans of bench/sky_sweep.py. solve_grids lowers the penalty at peaks.
  // The sub-pixel term also removes part of the side lobes' variation inside pixels.
  constexpr double kReweightedFactor = 4, kFactorAfterSubpixelTerm = 60;
  constexpr double kDriftAlongPhase = 0.05, kMinDriftToNoise = 0.2;

  const ResidualStructure structure = analyse_residual(scan, destriped);
  const auto row_count = static_cast<double>(grid.row_count(scan));
  const double aspect = static_cast<double>(grid.column_count * scan.detector_count) / row_count;
  const auto row_means =
      static_cast<float>(ring_penalty * static_cast<double>(scan.rings.size()) / row_count);
  const bool is_gaussian =
      prefers_gaussian && !scan.has_subpixel_term && structure.drift <= structure.noise;
  const double signal = is_gaussian ? structure.sector_variance : structure.signal;
  const auto make_prior = [&](double noise, double factor) {
    const double strength = factor * divide_variances(noise, signal);
    return Smoothness{static_cast<float>(strength * kPhaseWeight * aspect),
                      static_cast<float>(strength * kTimeWeight / aspect), row_means};
  };
  if (is_gaussian) return {make_prior(structure.noise, 1)};
  const double total_noise = structure.noise + structure.drift;
  const Smoothness stationary = make_prior(total_noise, 1);
  const double factor = scan.has_subpixel_term ? kFactorAfterSubpixelTerm : kReweightedFactor;
  if (grid.rows_per_detector > 0 || structure.drift <= kMinDriftToNoise * structure.noise) {
    return {stationary, {make_prior(total_noise, factor)}};
  }
  // A random walk along each ring, independent between rings.
  const double ring_weight = static_cast<double>(scan.total.fitted_count) / row_count;
  const double along = kDriftAlongPhase * ring_weight * static_cast<double>(grid.column_count) *
                       structure.noise / structure.drift;
  return {stationary,
          {make_prior(structure.noise, factor),
           {.along_rows = static_cast<float>(along), .row_means = row_means}}};
}

Tensor solve_grids(const Scan& scan, const Quadratic& loss, const std::vector<Smoothness>& priors,
                   const Progress& progress) {
  constexpr int kSolveCount = 3;
  // A difference of mean roughness keeps 1 / (1 + kReweighting) of its weight.
  constexpr float kReweighting = 5;
  constexpr double kBlurPerMission = 1.0 / 400, kBlurPerTurn = 1.0 / 16;
  Context& context = *scan.context;
  const Shape shape = loss.rhs.shape();
  const Index row_count = shape[0];
  const Index column_count = shape[1];
  const Shape one_grid{1, row_count, column_count};
  const Index grid_count = std::ssize(priors);
  const FourierFilter preconditioner = make_preconditioner(scan, priors, row_count, column_count);
  const double mission_rows =
      static_cast<double>(row_count) / static_cast<double>(scan.detector_count);
  const FourierFilter blur(context, row_count, column_count, 1, [&](Frequency k) {
    return gaussian_response({k.y * mission_rows * kBlurPerMission,
                              k.x * static_cast<double>(column_count) * kBlurPerTurn},
                             1);
  });
  const auto get_grid = [&](const Tensor& grids, Index k) {
    return grids.slice_items(k, 1).reshape(shape);
  };
  const GridStencil stencil{row_count, column_count, priors[0].along_rows, priors[0].across_rows};
  Tensor roughness = Tensor::zeros(context, one_grid);
  const auto apply_matrix = [&](const Tensor& grids) {
    const Tensor lobes = get_grid(grids, 0);
    const Tensor image = loss.matrix(grid_count > 1 ? lobes + get_grid(grids, 1) : lobes);
    const Tensor result = repeat_items(image.reshape(one_grid), grid_count);
    const Tensor penalty(context, shape);
    for_each(context, {row_count, column_count},
             ApplyReweightedStencil{stencil, roughness.data(), subtract_item_means(lobes).data(),
                                    penalty.data()});
    get_grid(result, 0).assign(add_smoothness_gradient(lobes, {.row_means = priors[0].row_means},
                                                       image + subtract_item_means(penalty)));
    if (grid_count > 1) add_smoothness_gradient(get_grid(grids, 1), priors[1], get_grid(result, 1));
    return result;
  };
  const auto apply_to_modes = [&](const Tensor& modes) {
    return preconditioner.project_to_modes(apply_matrix(preconditioner.apply_to_modes(modes)));
  };
  const Tensor rhs = repeat_items(loss.rhs.reshape(one_grid), grid_count);
  Tensor grids = Tensor::zeros(context, rhs.shape());
  for (int solve = 0; solve < kSolveCount; ++solve) {
    if (solve > 0) {
      for_each(context, {row_count, column_count},
               ComputeRoughness{stencil, subtract_item_means(get_grid(grids, 0)).data(),
                                roughness.data()});
      roughness = kReweighting * divide_items(blur(roughness), compute_item_means(roughness));
    }
    const Solution step = solve_conjugate_gradients(
        apply_to_modes, preconditioner.project_to_modes(rhs - apply_matrix(grids)),
        {.tolerance = 1e-3, .max_iterations = 30}, progress);
    grids = grids + preconditioner.apply_to_modes(step.x);
  }
  return grids;
}

}  // namespace skytape
