#include "mapmaking/templates/template_solver.h"

#include <cmath>

#include "autograd/functors.h"
#include "mapmaking/scan/pointing_matrix.h"
#include "ops/elementwise.h"
#include "ops/elementwise_functors.h"
#include "ops/segments/segment_functors.h"
#include "ops/solvers/conjugate_gradients.h"

namespace skytape {
namespace {

// FᵀWZF = FᵀWF - FᵀWP (PᵀWP)⁻¹ PᵀWF. FᵀWF couples only the amplitudes of one detector, and the
// terms' PᵀWF has one entry for each detector in each pixel. Both are tabulated once, so that a
// product reads no observation except through the offsets' crossing matrix.
class NormalMatrix {
 public:
  NormalMatrix(const Scan& scan, const OffsetTemplate& offsets, TermTemplate& terms,
               const CrossingMatrix& crossings)
      : context_(*scan.context),
        offsets_(offsets),
        terms_(terms),
        crossings_(crossings),
        stokes_count_(scan.stokes_count()),
        sky_size_(stokes_count_ * scan.fit_pixel_count),
        gram_size_(terms.term_count() * terms.amplitude_count()) {
    if (terms.term_count() == 0) return;
    pixel_table_ = {context_, terms.amplitude_count() * sky_size_};
    for_each(context_, std::ssize(pixel_table_), Fill{0, pixel_table_.data()});
    std::vector<std::int32_t> groups(offsets.amplitude_count());
    const std::vector<Index>& starts = offsets.detector_starts();
    for (std::int32_t group = 1; group < terms.group_count(); ++group) {
      std::fill(groups.begin() + starts[group], groups.begin() + starts[group + 1], group);
    }
    std::vector<Index> bounds;
    for (Index row = 0; row <= terms.amplitude_count(); ++row) {
      bounds.push_back(row / terms.group_count() * offsets.amplitude_count() +
                       starts[row % terms.group_count()]);
    }
    offset_groups_ = upload(context_, std::move(groups));
    coupling_bounds_ = upload(context_, std::move(bounds));
  }

  // The tables need one pass over the scan, into this many sums.
  Index count_sums() const { return gram_size_ + terms_.term_count() * offsets_.amplitude_count(); }

  void add_chunk(const PixelChunk& chunk, const TermTemplate::Values& values,
                 const Interpolation& cells, double* sums) const {
    const Index group_count = terms_.group_count();
    for (Index k = 0; k < terms_.term_count(); ++k) {
      const Samples& term = values.terms[k];
      values.project_signal(chunk, group_count, k + 1, term, sums + k * terms_.amplitude_count());
      cells.accumulate_adjoint(chunk.weight, term.data(),
                               sums + gram_size_ + k * offsets_.amplitude_count());
      for_each_sample(chunk.context, chunk.pixel_count(),
                      SumTermByPixel{chunk.pixels, PointingMatrix(chunk).get_weights(),
                                     values.groups.data(), term.data(), sky_size_,
                                     pixel_table_.data() + k * group_count * sky_size_ +
                                         stokes_count_ * chunk.first_pixel});
    }
  }

  void set_sums(const SharedSpan<double>& sums) {
    terms_.set_gram_matrix(sums.slice(0, gram_size_).to_host(context_));
    coupling_ = sums.slice(gram_size_, count_sums() - gram_size_);
  }

  Tensor multiply(const Tensor& amplitudes) const {
    const Index offset_count = offsets_.amplitude_count();
    const Index row_count = terms_.amplitude_count();
    Tensor sky;
    if (row_count > 0 && sky_size_ > 0) {
      sky = Tensor(context_, Shape{sky_size_});
      for_each(context_, sky_size_,
               CombineTableRows{pixel_table_.data(), amplitudes.data() + offset_count, row_count,
                                sky_size_, sky.data()});
    }
    const Tensor crossing_product =
        crossings_.multiply(amplitudes.slice_items(0, offset_count), sky.data());
    const Tensor product(context_, amplitudes.shape());
    const TermOffsetBlock coupling{coupling_.data(), terms_.term_count(), terms_.group_count(),
                                   offset_count};
    for_each(
        context_, offset_count,
        MultiplyOffsetRows{crossing_product.data(), offsets_.weights().data(), amplitudes.data(),
                           coupling, offset_groups_.data(), product.data()});
    if (row_count == 0) return product;
    const Tensor sky_product = Tensor::zeros(context_, {row_count});
    if (sky) {
      sum_rows(context_, {row_count, sky_size_},
               TableRowTimesVector{pixel_table_.data(), sky.data()}, 1, sky_product.data());
    }
    sky_product.all_reduce_sum();
    reduce_segments(context_, {coupling_bounds_.data(), row_count, 0, std::ssize(coupling_)},
                    MultiplyTermRows{sky_product.data(), amplitudes.data(), coupling,
                                     terms_.get_gram_matrix(), product.data() + offset_count});
    return product;
  }

 private:
  Context& context_;
  const OffsetTemplate& offsets_;
  TermTemplate& terms_;
  const CrossingMatrix& crossings_;
  Index stokes_count_, sky_size_, gram_size_;
  SharedSpan<float> pixel_table_;  // the terms' PᵀWF: [amplitude, fitted pixel, Stokes component]
  SharedSpan<double> coupling_;    // the elements of a TermOffsetBlock
  SharedSpan<Index> coupling_bounds_;
  SharedSpan<std::int32_t> offset_groups_;
};

double compute_dot_product(const Tensor& a, const Tensor& b) {
  const Tensor product(a.context(), Shape{1});
  sum_rows(a.context(), a.size(), DotTerm{a.data(), b.data()}, 1, product.data());
  return product.item();
}

}  // namespace

TemplateSolver::Update TemplateSolver::solve(TermTemplate terms, const LazySignal& data,
                                             const Amplitudes& current, double tolerance) {
  Context& context = *scan_.context;
  const Index offset_count = offsets.amplitude_count();
  const Index size = offset_count + terms.amplitude_count();
  const bool has_terms = size > offset_count;
  if (!crossings_ || (has_terms && !crossings_->has_pixel_rows())) {
    // Baselines meet too few others for the pair form, and their entries are consecutive.
    const bool needs_pixel_rows = has_terms || scan_.has_samples;
    crossings_.emplace(context, scan_.list_observations(offsets.cells()), offset_count,
                       needs_pixel_rows ? CrossingForm::kPixelRows : CrossingForm::kAuto);
  }

  // The right-hand side, the residual's square and the matrix's tables share one pass.
  NormalMatrix matrix(scan_, offsets, terms, *crossings_);
  const auto term_amplitudes = upload(context, std::vector<float>(std::from_range, current.terms));
  const auto accumulate = [&](const PixelChunk& chunk, double* sum) {
    const TermTemplate::Values values = terms.evaluate(chunk);
    const Interpolation cells = offsets.make_interpolation(chunk);
    const Samples model = chunk.allocate_samples();
    cells.apply(current.offsets, model);
    values.add_to_signal(chunk, terms.group_count(), term_amplitudes.data(), model);
    const Samples residual = data(chunk);
    chunk.for_each_observation(AddScaledSamples{-1, model.data(), residual.data()});
    PointingMatrix(chunk).remove_sky(residual);
    offsets.project_signal(chunk, residual, sum);
    values.project_signal(chunk, terms.group_count(), terms.term_count(), residual,
                          sum + offset_count);
    chunk.accumulate_dot(residual, residual, sum + size);
    matrix.add_chunk(chunk, values, cells, sum + size + 1);
  };
  const SharedSpan<double> sums = scan_.sum_chunks(size + 1 + matrix.count_sums(), accumulate);
  matrix.set_sums(sums.slice(size + 1, matrix.count_sums()));
  const Tensor rhs(context, Shape{size});
  for_each(context, size, RoundSums{sums.data(), rhs.data()});
  offsets.add_prior((-1 * current.offsets).data(), rhs.data());

  std::vector<std::pair<const SignalTemplate*, Index>> templates{{&offsets, 0}};
  if (has_terms) templates.emplace_back(&terms, offset_count);
  const auto multiply_with_prior = [&](const Tensor& amplitudes) {
    const Tensor product = matrix.multiply(amplitudes);
    for (const auto [part, first] : templates) {
      part->add_prior(amplitudes.data() + first, product.data() + first);
    }
    return product;
  };
  const auto precondition = [&](const Tensor& residual) {
    const Tensor result(context, residual.shape());
    for (const auto [part, first] : templates) {
      part->apply_preconditioner(residual.data() + first, result.data() + first);
    }
    return result;
  };

  // In the preconditioner's norm, each amplitude is in units of its own noise.
  // Baselines without a prior barely constrain the largest scales, so they need a smaller residual.
  const bool is_ill_conditioned =
      scan_.has_samples && !offsets.has_noise_prior() && offset_count > std::ssize(scan_.rings);
  const double precision = is_ill_conditioned ? 3e-6 : 1e-4;
  const auto count = static_cast<double>(scan_.total.fitted_count);
  const double mean_square = sums.slice(size, 1).to_host(context)[0] / count;
  const double rhs_norm = std::sqrt(compute_dot_product(rhs, precondition(rhs)));
  const double threshold =
      std::max(std::min(tolerance, is_ill_conditioned ? precision : 1) * rhs_norm,
               precision * std::sqrt(mean_square * static_cast<double>(size)));
  const Solution solution = rhs_norm > threshold
                                ? solve_conjugate_gradients(multiply_with_prior, rhs,
                                                            {.tolerance = threshold / rhs_norm,
                                                             .preconditioner = precondition})
                                : Solution{Tensor::zeros(context, rhs.shape()), 0, true};
  const double explained = compute_dot_product(solution.x, rhs) / count;
  std::vector<double> term_steps;
  if (has_terms) {
    term_steps.append_range(solution.x.slice(offset_count, size - offset_count).read());
  }
  return {{solution.x.slice_items(0, offset_count), term_steps},
          explained,
          mean_square - explained,
          solution.iteration_count,
          solution.has_converged};
}

}  // namespace skytape
