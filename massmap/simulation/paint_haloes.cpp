// The CPU paints whole rows of a halo with SIMD instructions.

#include <omp.h>

#include "base/wide_vectors.h"
#include "massmap/simulation/halo_profile.h"

namespace skytape {
namespace {

SKYTAPE_WIDE_VECTORS void paint_rows(const Halo halo, Index first_row, Index last_row, Index height,
                                     Index width, float* kappa) {
  const auto [left, top, size] = HaloFootprint(halo);
  if (size == 0 || (wrap_index(first_row - top, height) >= size &&
                    wrap_index(top - first_row, height) >= last_row - first_row)) {
    return;
  }
  const HaloProfile profile(halo);
  for (Index y = top, row = wrap_index(top, height); y < top + size;
       ++y, row = row + 1 == height ? 0 : row + 1) {
    if (row < first_row || row >= last_row) continue;
    const float dy = static_cast<float>(y) - halo.y;
    Index column = wrap_index(left, width);
    for (Index offset = 0; offset < size; column = 0) {
      const auto length = static_cast<int>(std::min(size - offset, width - column));
      const float first_dx = static_cast<float>(left + offset) - halo.x;
      float* out = &kappa[row * width + column];
#pragma omp simd
      for (int i = 0; i < length; ++i) out[i] += profile(first_dx + static_cast<float>(i), dy);
      offset += length;
    }
  }
}

}  // namespace

// Each band of rows adds the haloes in the same order for any thread count.
void PaintHaloes::on_cpu(Context& /*context*/) const {
#pragma omp parallel
  {
    const Index band = omp_get_thread_num();
    const Index band_count = omp_get_num_threads();
    for (Index map = 0; map < map_count; ++map) {
      for (Index i = map * haloes_per_map; i < (map + 1) * haloes_per_map; ++i) {
        paint_rows(haloes[i], height * band / band_count, height * (band + 1) / band_count, height,
                   width, kappa + map * height * width);
      }
    }
  }
}

}  // namespace skytape
