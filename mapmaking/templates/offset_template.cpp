#include "mapmaking/templates/offset_template.h"

#include "mapmaking/templates/solve_functors.h"
#include "ops/segments/segment_functors.h"

namespace skytape {

OffsetTemplate::OffsetTemplate(const Scan& scan) : context_(scan.context), cells_(scan.ring) {
  for (Index d = 0; d <= scan.detector_count; ++d) {
    detector_starts_.push_back(std::ranges::lower_bound(scan.rings, d, {}, &Scan::Ring::detector) -
                               scan.rings.begin());
  }
  sum_weights(scan);
}

OffsetTemplate::OffsetTemplate(const Scan& scan, const BaselineLayout& layout,
                               const NoiseModel* noise)
    : context_(scan.context), cells_(layout.find_baselines(scan)) {
  for (Index d = 0; d <= scan.detector_count; ++d) {
    detector_starts_.push_back(
        std::ranges::lower_bound(layout.segments(), d, {}, &BaselineSegment::detector)
            ->first_baseline);
  }
  sum_weights(scan);
  if (noise != nullptr) prior_.emplace(scan, layout, *noise, weights_.to_host(*context_));
}

void OffsetTemplate::sum_weights(const Scan& scan) {
  const auto sums = scan.sum_chunks(amplitude_count(), [&](const PixelChunk& chunk, double* sum) {
    make_interpolation(chunk).accumulate_adjoint(nullptr, chunk.weight, sum);
  });
  weights_ = {*context_, amplitude_count()};
  for_each(*context_, amplitude_count(), RoundSums{sums.data(), weights_.data()});
}

void OffsetTemplate::add_to_signal(const PixelChunk& chunk, const float* amplitudes,
                                   const Samples& signal) const {
  chunk.for_each_observation(AddOffsets{cells_.data() + chunk.first, amplitudes, signal.data()});
}

void OffsetTemplate::project_signal(const PixelChunk& chunk, const Samples& signal,
                                    double* sums) const {
  make_interpolation(chunk).accumulate_adjoint(chunk.weight, signal.data(), sums);
}

void OffsetTemplate::add_prior(const float* amplitudes, float* product) const {
  if (prior_) {
    prior_->add_prior(amplitudes, product);
  } else if (penalty > 0) {
    for_each(*context_, amplitude_count(), AddScaledSamples{penalty, amplitudes, product});
  }
}

void OffsetTemplate::apply_preconditioner(const float* residual, float* result) const {
  if (prior_) return prior_->apply_preconditioner(residual, result);
  for_each(*context_, amplitude_count(),
           PreconditionOffsets{weights_.data(), penalty, residual, result});
}

}  // namespace skytape
