// The matrix product used by the 2-D convolutions.
#if defined(SKYTAPE_OPS_CPU_GEMM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SKYTAPE_OPS_CPU_GEMM_INL_H
#undef SKYTAPE_OPS_CPU_GEMM_INL_H
#else
#define SKYTAPE_OPS_CPU_GEMM_INL_H
#endif

#include "ops/cpu/panels.h"
#include "ops/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skytape::HWY_NAMESPACE {

struct GemmSize {
  Index m, n, k;  // m and n are multiples of 16
};

template <bool kTransposed, bool kAccumulate, int kVectorCount>
HWY_INLINE void gemm_tile(PanelMatrix a, PanelMatrix b, PanelMatrix c, Index row, Index column,
                          Index depth) {
  constexpr int kRowCount = kAccumulatorCount / kVectorCount;
  constexpr Index kRowStride = kTransposed ? 1 : kPanelWidth;
  constexpr Index kDepthStride = kTransposed ? kPanelWidth : 1;
  Vec sums[kVectorCount][kRowCount];
  const float* b_columns[kVectorCount];
  for (int v = 0; v < kVectorCount; ++v) {
    b_columns[v] = b.at(0, column + v * kLanes);
    const float* c_tile = c.at(row, column + v * kLanes);
    for (int r = 0; r < kRowCount; ++r) {
      sums[v][r] = kAccumulate ? load(c_tile + r * kPanelWidth) : zero();
    }
  }
  const Index chunk_depth = kTransposed ? depth : kPanelWidth;
  Index k = 0;
  do {
    const float* a_tile = kTransposed ? a.at(k, row) : a.at(row, k);
    const Index last = HWY_MIN(k + chunk_depth, depth);
    do {
      Vec b_vectors[kVectorCount];
      for (int v = 0; v < kVectorCount; ++v) b_vectors[v] = load(b_columns[v] + k * kPanelWidth);
      for (int r = 0; r < kRowCount; ++r) {
        const Vec a_vector = splat(a_tile[r * kRowStride]);
        for (int v = 0; v < kVectorCount; ++v) {
          sums[v][r] = hn::MulAdd(a_vector, b_vectors[v], sums[v][r]);
        }
      }
      a_tile += kDepthStride;
    } while (++k < last);
  } while (k < depth);
  for (int v = 0; v < kVectorCount; ++v) {
    float* c_tile = c.at(row, column + v * kLanes);
    for (int r = 0; r < kRowCount; ++r) store(sums[v][r], c_tile + r * kPanelWidth);
  }
}

template <bool kTransposed, bool kAccumulate>
HWY_NOINLINE void gemm(PanelMatrix a, PanelMatrix b, PanelMatrix c, GemmSize size) {
  Index column = 0;
  for (; column + 2 * kLanes <= size.n; column += 2 * kLanes) {
    for (Index row = 0; row < size.m; row += kAccumulatorCount / 2) {
      gemm_tile<kTransposed, kAccumulate, 2>(a, b, c, row, column, size.k);
    }
  }
  if (kLanes == kPanelWidth && column < size.n) {
    for (Index row = 0; row < size.m; row += kAccumulatorCount) {
      gemm_tile<kTransposed, kAccumulate, 1>(a, b, c, row, column, size.k);
    }
  }
}

// C = AB, C += AB and C += AᵀB.
inline constexpr auto store_product = gemm<false, false>;
inline constexpr auto add_product = gemm<false, true>;
inline constexpr auto add_transposed_product = gemm<true, true>;

}  // namespace skytape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
