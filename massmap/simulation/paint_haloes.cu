// A warp paints each halo. Haloes overlap, so their sums are in fixed point, where the order of the
// atomic additions does not matter.

#include "massmap/simulation/halo_profile.h"
#include "ops/cuda/for_each.cuh"

namespace skytape {
namespace gpu {
namespace {

constexpr float kFixedPointScale = 0x1p40F;

__global__ void __launch_bounds__(kBlockThreads) paint_haloes_kernel(PaintHaloes op, Index* sums) {
  const Index index = (Index{block_index()} * kBlockThreads + thread_index()) / kWarpSize;
  if (index >= op.map_count * op.haloes_per_map) return;
  const Halo halo = op.haloes[index];
  const HaloFootprint footprint(halo);
  if (footprint.size == 0) return;
  const HaloProfile profile(halo);
  Index* map = sums + index / op.haloes_per_map * op.height * op.width;
  const auto size = static_cast<int>(footprint.size);
  const auto height = static_cast<int>(op.height), width = static_cast<int>(op.width);
  const auto top = static_cast<int>(wrap_index(footprint.top, height));
  const auto left = static_cast<int>(wrap_index(footprint.left, width));
  for (int y = lane_index() / size, x = lane_index() % size; y < size;
       y += (x + kWarpSize) / size, x = (x + kWarpSize) % size) {
    const float kappa = profile(static_cast<float>(footprint.left + x) - halo.x,
                                static_cast<float>(footprint.top + y) - halo.y);
    if (kappa == 0) continue;
    add_atomically(map[(top + y) % height * op.width + (left + x) % width],
                   static_cast<Index>(kFixedPointScale * kappa));
  }
}

struct AddFixedPoint {
  const Index* sums;
  float* kappa;
  __device__ void operator()(Index i) const {
    kappa[i] += static_cast<float>(sums[i]) / kFixedPointScale;
  }
};

}  // namespace
}  // namespace gpu

void PaintHaloes::on_cuda(Context& context) const {
  const Array<Index> sums(context, map_count * height * width);
  context.device().clear(sums.data(), sums.size() * sizeof(Index));
  gpu::run_kernel(context, gpu::paint_haloes_kernel,
                  {ceil_div(map_count * haloes_per_map * gpu::kWarpSize, gpu::kBlockThreads)},
                  *this, sums.data());
  gpu::run_elements(context, sums.size(), gpu::AddFixedPoint{sums.data(), kappa});
}

}  // namespace skytape
