// The kernels of the segment mean and of interpolation.

#define SKYTAPE_COMPILING_KERNELS

#include "ops/cuda/group_by_key.h"
#include "ops/cuda/reductions.cuh"

// After the kernels, which this instantiates.
#include "ops/segments/segment_functors.h"

namespace skytape {
namespace gpu {
namespace {

// A thread for each segment would write with a stride, and wait for the longest segment.
struct WriteSegment {
  BroadcastSegments op;

  __device__ float operator()(Index segment, Index i) const { return op.y[i] = op.x[segment]; }
  __device__ void finish(Index /*segment*/, float /*sum*/) const {}
};

struct SumCellEntries {
  ScatterSum op;
  const Index* entries_by_cell;

  __device__ double operator()(Index /*cell*/, Index k) const {
    const Index entry = entries_by_cell[k];
    if (op.stencil.cells_per_sample == 1) return op.get_weighted_sample(entry);
    return op.stencil.weights[entry] * op.get_weighted_sample(entry / op.stencil.cells_per_sample);
  }
  __device__ void finish(Index cell, double sum) const { op.sums[cell] += sum; }
};

}  // namespace
}  // namespace gpu

void BroadcastSegments::on_cuda(Context& context) const {
  gpu::run_segments(context, segments, gpu::WriteSegment{*this});
}

// Sorting the entries by cell turns the scatter into a segmented sum, which needs no atomics.
void ScatterSum::on_cuda(Context& context) const {
  const Index entry_count = stencil.sample_count * stencil.cells_per_sample;
  if (!*backend_state) {
    const auto scope = context.make_persistent_scope();
    *backend_state = std::make_shared<gpu::KeyGroups>(
        gpu::group_by_key(context, stencil.cells, entry_count, cell_count));
  }
  const auto& groups = *static_cast<const gpu::KeyGroups*>(backend_state->get());
  gpu::run_segments(context, {groups.offsets.data(), cell_count, 0, entry_count},
                    gpu::SumCellEntries{*this, groups.order.data()});
}

}  // namespace skytape
