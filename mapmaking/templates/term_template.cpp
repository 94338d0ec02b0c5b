#include "mapmaking/templates/term_template.h"

#include "autograd/functors.h"
#include "ops/segments/segment_functors.h"
#include "ops/solvers/normal_equations.h"

namespace skytape {

TermBasis make_term_basis(const LazySignal& signal, bool is_sky) {
  return {1, [signal](const PixelChunk& chunk) { return std::vector{signal(chunk)}; }, is_sky};
}

TermTemplate::TermTemplate(const Scan& scan, std::vector<TermBasis> bases, AmplitudeSharing sharing)
    : scan_(&scan),
      bases_(std::move(bases)),
      group_count_(sharing == AmplitudeSharing::kShared ? 1 : scan.detector_count) {
  for (const TermBasis& basis : bases_) term_count_ += basis.term_count;
  if (term_count_ > 0 && group_count_ > 1) ring_groups_ = scan.upload_ring_detectors();
}

TermTemplate::Values TermTemplate::evaluate(const PixelChunk& chunk) const {
  Values values;
  for (const TermBasis& basis : bases_) values.terms.append_range(basis.evaluate(chunk));
  if (ring_groups_.empty()) return values;
  values.groups = allocate_reusable<std::int32_t>(chunk.context, chunk.size());
  chunk.for_each_observation(GatherGroups{ring_groups_.data(), chunk.ring, values.groups.data()});
  values.group_sums.emplace(chunk.context, group_count_, values.groups);
  return values;
}

void TermTemplate::Values::add_to_signal(const PixelChunk& chunk, Index group_count,
                                         const float* amplitudes, const Samples& signal) const {
  for (Index k = 0; k < std::ssize(terms); ++k) {
    chunk.for_each_observation(
        AddTerm{groups.data(), amplitudes + k * group_count, terms[k].data(), signal.data()});
  }
}

void TermTemplate::Values::project_signal(const PixelChunk& chunk, Index group_count, Index count,
                                          const Samples& signal, double* sums) const {
  if (!group_sums) {
    for (Index k = 0; k < count; ++k) chunk.accumulate_dot(signal, terms[k], sums + k);
    return;
  }
  const Samples weighted = chunk.allocate_samples();
  chunk.for_each_observation(Scale{1, signal.data(), weighted.data()});
  chunk.for_each_observation(MultiplySamples{chunk.weight, weighted.data()});
  for (Index k = 0; k < count; ++k) {
    group_sums->accumulate_adjoint(weighted.data(), terms[k].data(), sums + k * group_count);
  }
}

void TermTemplate::add_to_signal(const PixelChunk& chunk, const float* amplitudes,
                                 const Samples& signal) const {
  evaluate(chunk).add_to_signal(chunk, group_count_, amplitudes, signal);
}

void TermTemplate::project_signal(const PixelChunk& chunk, const Samples& signal,
                                  double* sums) const {
  evaluate(chunk).project_signal(chunk, group_count_, term_count_, signal, sums);
}

void TermTemplate::set_gram_matrix(std::span<const double> triangle) {
  const Index size = term_count_;
  std::vector<bool> is_sky;
  for (const TermBasis& basis : bases_) is_sky.insert(is_sky.end(), basis.term_count, basis.is_sky);
  std::vector<double> gram(amplitude_count() * size);
  std::vector<double> inverse(gram.size());
  for (Index group = 0; group < group_count_; ++group) {
    const auto is_fixed = [&](Index k) { return is_sky[k] && group == scan_->rings[0].detector; };
    std::vector<double> block(size * size);
    std::vector<double> norms(size);
    for (Index a = 0; a < size; ++a) {
      for (Index b = 0; b < size; ++b) {
        const double element =
            triangle[(std::max(a, b) * size + std::min(a, b)) * group_count_ + group];
        if (is_fixed(a) || is_fixed(b)) continue;
        block[a * size + b] = a == b ? (1 + kRidge) * element : element;
      }
      norms[a] = block[a * size + a];
      std::copy_n(&block[a * size], size, &gram[(a * group_count_ + group) * size]);
    }
    for (Index a = 0; a < size; ++a) {
      double* row = &inverse[(a * group_count_ + group) * size];
      row[a] = 1;
      solve_normal_equations(size, std::vector(block).data(), row, norms.data());
    }
  }
  gram_ = upload(*scan_->context, std::move(gram));
  inverse_gram_ = upload(*scan_->context, std::move(inverse));
}

void TermTemplate::apply_preconditioner(const float* residual, float* result) const {
  for_each(*scan_->context, amplitude_count(),
           PreconditionTerms{{inverse_gram_.data(), term_count_, group_count_}, residual, result});
}

}  // namespace skytape
