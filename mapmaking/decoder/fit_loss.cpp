#include "mapmaking/decoder/fit_loss.h"

#include <limits>

#include "autograd/functors.h"
#include "mapmaking/scan/scan_functors.h"
#include "ops/segments/segment_functors.h"

namespace skytape {
namespace {

SharedSpan<double> upload_reference(const Scan& scan,
                                    const std::optional<MapConstraint>& constraint) {
  if (!constraint) return {};
  require(constraint->weight > 0, "`map_weight` must be positive, not {}", constraint->weight);
  require(!scan.is_polarised, "{}: `map_weight` constrains intensity maps only; set `stokes` to I",
          scan.source);
  const auto& map = constraint->reference;
  if (map) require_comparable(*map, scan.grid, scan.unit, scan.source);
  UninitialisedVector<double> values(scan.fit_pixel_count);
#pragma omp parallel for schedule(static)
  for (Index p = 0; p < scan.fit_pixel_count; ++p) {
    const double value = map ? map->values[scan.pixel[p]] : 0;
    values[p] = value != kUnseen ? value : std::numeric_limits<double>::quiet_NaN();
  }
  return upload(*scan.context, std::move(values));
}

SharedSpan<float> compute_constraint_weights(const Scan& scan,
                                             const std::optional<MapConstraint>& constraint,
                                             const SharedSpan<double>& reference) {
  if (!constraint) return {};
  const SharedSpan<float> weights(*scan.context, scan.fit_pixel_count);
  reduce_segments(
      *scan.context, {scan.offsets.data(), scan.fit_pixel_count, 0, scan.get_fit_size()},
      ComputeConstraintWeights{scan.weight.data(), reference.data(),
                               static_cast<float>(constraint->weight / scan.weight_scale),
                               weights.data()});
  return weights;
}

Observations add_constraint(Observations observations, const SharedSpan<float>& weights) {
  observations.constraint_weight = weights;
  return observations;
}

}  // namespace

FitLoss::FitLoss(const Scan& scan, const GridSampler& sampler,
                 const std::optional<MapConstraint>& constraint, CrossingForm form)
    : scan_(scan),
      sampler_(sampler),
      is_constrained_(constraint.has_value()),
      reference_(upload_reference(scan, constraint)),
      constraint_weight_(compute_constraint_weights(scan, constraint, reference_)),
      matrix_(*scan.context, add_constraint(sampler.list_observations(), constraint_weight_),
              sampler.shape().size(), form) {}

SharedSpan<float> FitLoss::compute_map_target(const LazySignal& subtracted, float unit) const {
  const SharedSpan<float> target = scan_.bin_signal(subtracted);
  const auto make_residual = [&](Index first) {
    return MapResidual{scan_.mean.data() + first, reference_.data() + first, target.data() + first,
                       constraint_weight_.data() + first, scan_.signal_scale};
  };
  const SharedSpan<double> sums = scan_.sum_chunks(2, [&](const PixelChunk& chunk, double* sum) {
    accumulate_rows(chunk.context, {2, chunk.pixel_count()}, make_residual(chunk.first_pixel), sum);
  });
  for_each(*scan_.context, scan_.fit_pixel_count,
           ComputeMapTarget{make_residual(0), sums.data(), unit, target.data()});
  return target;
}

Quadratic FitLoss::build_quadratic(const LazySignal& subtracted, float unit) const {
  Context& context = *scan_.context;
  const LazySignal data = (1 / unit) * remove_sky(make_data_signal() - subtracted);
  const SharedSpan<float> target =
      is_constrained_ ? compute_map_target(subtracted, unit) : SharedSpan<float>();
  const Index cell_count = sampler_.shape().size();
  // Each cell's right-hand side, and last the loss of a grid of zeros.
  const auto sums = scan_.sum_chunks(cell_count + 1, [&](const PixelChunk& chunk, double* sum) {
    const Interpolation interpolation = sampler_.make_interpolation(chunk);
    const Samples values = data(chunk);
    chunk.accumulate_dot(values, values, sum + cell_count);
    interpolation.accumulate_adjoint(chunk.weight, values.data(), sum);
    if (!is_constrained_) return;
    const float* weights = constraint_weight_.data() + chunk.first_pixel;
    const float* targets = target.data() + chunk.first_pixel;
    accumulate_rows(chunk.context, chunk.pixel_count(), WeightedProduct{weights, targets, targets},
                    sum + cell_count);
    const auto weighted = allocate_reusable<float>(chunk.context, chunk.pixel_count());
    for_each_sample(chunk.context, weighted.size(), Scale{1, targets, weighted.data()});
    for_each_sample(chunk.context, weighted.size(), MultiplySamples{weights, weighted.data()});
    chunk.get_pixel_mean().adjoint(weighted, values);
    interpolation.accumulate_adjoint(nullptr, values.data(), sum);
  });
  const Tensor rhs(context, sampler_.shape());
  for_each(context, cell_count, RoundSums{sums.data(), rhs.data()});
  return {std::cref(matrix_), rhs, sums.slice(cell_count, 1).to_host(context)[0]};
}

}  // namespace skytape
