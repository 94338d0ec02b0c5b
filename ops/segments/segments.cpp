#include "ops/segments/segments.h"

#include "base/error.h"
#include "ops/segments/segment_functors.h"

namespace skytape {

void SegmentMean::check_sizes(const Array<float>& samples, const Array<float>& means) const {
  require(samples.size() == segments_.sample_count && means.size() == segments_.count,
          "segment mean: expected {} samples and {} means, got {} and {}", segments_.sample_count,
          segments_.count, samples.size(), means.size());
}

void SegmentMean::apply(const Array<float>& samples, const Array<float>& means) const {
  check_sizes(samples, means);
  reduce_segments(samples.context(), segments_,
                  WeightedMean<float>{segments_, weights_, samples.data(), means.data()});
}

void SegmentMean::adjoint(const Array<float>& means, const Array<float>& samples) const {
  check_sizes(samples, means);
  Context& context = samples.context();
  const auto scaled = allocate_reusable<float>(context, segments_.count);
  reduce_segments(context, segments_, DivideBySegmentWeight{weights_, means.data(), scaled.data()});
  launch(context, BroadcastSegments{segments_, scaled.data(), samples.data()});
  for_each_sample(context, samples.size(), MultiplySamples{weights_, samples.data()});
}

Interpolation::Interpolation(Context& context, Index cell_count, SharedSpan<std::int32_t> cells,
                             SharedSpan<float> weights, Index cells_per_sample)
    : context_(&context),
      cell_count_(cell_count),
      cells_per_sample_(cells_per_sample),
      cells_(std::move(cells)),
      weights_(std::move(weights)) {
  const std::size_t expected = cells_per_sample > 1 ? cells_.size() : 0;
  require(weights_.size() == expected, "interpolation: expected {} weights, got {}", expected,
          weights_.size());
}

InterpolationStencil Interpolation::get_stencil() const {
  return {std::ssize(cells_) / cells_per_sample_, cells_per_sample_, cells_.data(),
          weights_.data()};
}

void Interpolation::check_sizes(const Array<float>& cells, const Array<float>& samples) const {
  const Index sample_count = get_stencil().sample_count;
  require(cells.size() == cell_count_ && samples.size() == sample_count,
          "interpolation: expected {} cells and {} samples, got {} and {}", cell_count_,
          sample_count, cells.size(), samples.size());
}

void Interpolation::apply(const Array<float>& cells, const Array<float>& samples) const {
  check_sizes(cells, samples);
  if (cells_per_sample_ == 1) {
    for_each_sample(*context_, samples.size(),
                    GatherCells{cells_.data(), cells.data(), samples.data()});
  } else {
    for_each_sample(*context_, samples.size(),
                    InterpolateCells{get_stencil(), cells.data(), samples.data()});
  }
}

void Interpolation::adjoint(const Array<float>& samples, const Array<float>& cells) const {
  check_sizes(cells, samples);
  const Array<double> sums(*context_, cell_count_);
  for_each_sample(*context_, cell_count_, ClearSums{sums.data()});
  accumulate_adjoint(nullptr, samples.data(), sums.data());
  for_each_sample(*context_, cell_count_, RoundSums{sums.data(), cells.data()});
}

void Interpolation::accumulate_adjoint(const float* sample_weights, const float* samples,
                                       double* sums) const {
  launch(*context_,
         ScatterSum{get_stencil(), cell_count_, sample_weights, samples, sums, &backend_state_});
}

}  // namespace skytape
