#pragma once

// Linear ops (ops/linear.h) between cells, samples and segments of samples. They are views of
// device memory, cheap enough to construct for each chunk of a scan.

#include <bit>
#include <cstdint>

#include "ops/segments/segment_kernels.h"
#include "ops/shared_span.h"

namespace skytape {

// An uninitialised array whose capacity is rounded up to a size class, so that the arena can reuse
// its block for the next chunk.
template <class T>
Array<T> allocate_reusable(Context& context, Index size) {
  constexpr Index kMinCapacity = 8192;
  const Index capacity = std::max(size, kMinCapacity);
  const auto granularity = static_cast<Index>(std::bit_floor<std::uint64_t>(capacity) / 4);
  return Array<T>(context, round_up(capacity, granularity)).slice(0, size);
}

// The weighted mean of each segment: [samples] → [segments]. A segment of zero weight gives zero.
class SegmentMean {
 public:
  SegmentMean(const Segments& segments, const float* weights)
      : segments_(segments), weights_(weights) {}

  void apply(const Array<float>& samples, const Array<float>& means) const;
  void adjoint(const Array<float>& means, const Array<float>& samples) const;

 private:
  void check_sizes(const Array<float>& samples, const Array<float>& means) const;

  Segments segments_;
  const float* weights_;
};

// Each sample is a weighted sum of `cells_per_sample` cells: [cells] → [samples].
class Interpolation {
 public:
  // Each sample has consecutive entries in `cells`, from 0 to cell_count - 1, and in `weights`.
  // With one cell per sample, `weights` is empty.
  Interpolation(Context& context, Index cell_count, SharedSpan<std::int32_t> cells,
                SharedSpan<float> weights = {}, Index cells_per_sample = 1);

  void apply(const Array<float>& cells, const Array<float>& samples) const;
  void adjoint(const Array<float>& samples, const Array<float>& cells) const;

  // Adds the adjoint of sample_weights · samples to a float64 sum for each cell. A null
  // `sample_weights` means ones.
  void accumulate_adjoint(const float* sample_weights, const float* samples, double* sums) const;

 private:
  InterpolationStencil get_stencil() const;
  void check_sizes(const Array<float>& cells, const Array<float>& samples) const;

  Context* context_;
  Index cell_count_, cells_per_sample_;
  SharedSpan<std::int32_t> cells_;
  SharedSpan<float> weights_;
  mutable std::shared_ptr<void> backend_state_;
};

}  // namespace skytape
