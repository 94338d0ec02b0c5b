// Winograd's F(4×4, 3×3) at the points 0, ±1, ±2, ∞: a 4×4 tile of outputs is
// Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A, which takes 36 products instead of 144. Lanes are channels.
#if defined(SKYTAPE_OPS_CPU_WINOGRAD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SKYTAPE_OPS_CPU_WINOGRAD_INL_H
#undef SKYTAPE_OPS_CPU_WINOGRAD_INL_H
#else
#define SKYTAPE_OPS_CPU_WINOGRAD_INL_H
#endif

#include "ops/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skytape::HWY_NAMESPACE {

inline constexpr int kTileSize = 4;
inline constexpr int kPatchSize = 6;
inline constexpr int kPointCount = kPatchSize * kPatchSize;
inline constexpr int kSumPoint = kPatchSize + 1;  // (1, 1), where A dY Aᵀ holds the tile's sum

struct InputTransform {  // Bᵀ
  static constexpr int kInSize = 6, kOutSize = 6;
  static HWY_INLINE void apply(const Vec* d, Vec* t) {
    const Vec even1 = hn::NegMulAdd(splat(4), d[2], d[4]);
    const Vec odd1 = hn::NegMulAdd(splat(4), d[1], d[3]);
    const Vec even2 = d[4] - d[2];
    const Vec odd2 = d[3] - d[1];
    t[0] = hn::MulAdd(splat(4), d[0] - d[2], even2);
    t[1] = even1 + odd1;
    t[2] = even1 - odd1;
    t[3] = hn::MulAdd(splat(2), odd2, even2);
    t[4] = hn::NegMulAdd(splat(2), odd2, even2);
    t[5] = hn::NegMulAdd(splat(4), odd2, d[5] - d[3]);
  }
};

struct OutputTransform {  // Aᵀ
  static constexpr int kInSize = 6, kOutSize = 4;
  static HWY_INLINE void apply(const Vec* m, Vec* y) {
    const Vec even1 = m[1] + m[2];
    const Vec odd1 = m[1] - m[2];
    const Vec even2 = m[3] + m[4];
    const Vec odd2 = m[3] - m[4];
    y[0] = m[0] + even1 + even2;
    y[1] = hn::MulAdd(splat(2), odd2, odd1);
    y[2] = hn::MulAdd(splat(4), even2, even1);
    y[3] = hn::MulAdd(splat(8), odd2, odd1 + m[5]);
  }
};

struct OutputAdjoint {  // A
  static constexpr int kInSize = 4, kOutSize = 6;
  static HWY_INLINE void apply(const Vec* y, Vec* m) {
    const Vec even1 = y[0] + y[2];
    const Vec odd1 = y[1] + y[3];
    const Vec even2 = hn::MulAdd(splat(4), y[2], y[0]);
    const Vec odd2 = hn::MulAdd(splat(4), y[3], y[1]);
    m[0] = y[0];
    m[1] = even1 + odd1;
    m[2] = even1 - odd1;
    m[3] = hn::MulAdd(splat(2), odd2, even2);
    m[4] = hn::NegMulAdd(splat(2), odd2, even2);
    m[5] = y[3];
  }
};

struct FilterTransform {  // G
  static constexpr int kInSize = 3, kOutSize = 6;
  static HWY_INLINE void apply(const Vec* g, Vec* u) {
    const Vec even1 = g[0] + g[2];
    const Vec even2 = hn::MulAdd(splat(4), g[2], g[0]);
    u[0] = splat(1.0F / 4) * g[0];
    u[1] = splat(-1.0F / 6) * (even1 + g[1]);
    u[2] = splat(-1.0F / 6) * (even1 - g[1]);
    u[3] = splat(1.0F / 24) * hn::MulAdd(splat(2), g[1], even2);
    u[4] = splat(1.0F / 24) * hn::NegMulAdd(splat(2), g[1], even2);
    u[5] = g[2];
  }
};

struct FilterAdjoint {  // Gᵀ
  static constexpr int kInSize = 6, kOutSize = 3;
  static HWY_INLINE void apply(const Vec* u, Vec* g) {
    const Vec even1 = splat(-1.0F / 6) * (u[1] + u[2]);
    const Vec even2 = splat(1.0F / 24) * (u[3] + u[4]);
    g[0] = hn::MulAdd(splat(1.0F / 4), u[0], even1 + even2);
    g[1] = hn::MulAdd(splat(1.0F / 12), u[3] - u[4], splat(-1.0F / 6) * (u[1] - u[2]));
    g[2] = hn::MulAdd(splat(4), even2, even1 + u[5]);
  }
};

// Applies a transform along both axes, from `source.load_at` to `sink.store_row`.
template <class Transform, class Source, class Sink>
HWY_INLINE void transform_2d(const Source& source, Sink sink) {
  Vec intermediate[Transform::kOutSize][Transform::kInSize];
  Vec in[Transform::kInSize];
  Vec out[Transform::kOutSize];
#pragma GCC unroll 6
  for (int x = 0; x < Transform::kInSize; ++x) {
#pragma GCC unroll 6
    for (int y = 0; y < Transform::kInSize; ++y) in[y] = source.load_at(y, x);
    Transform::apply(in, out);
    for (int y = 0; y < Transform::kOutSize; ++y) intermediate[y][x] = out[y];
  }
#pragma GCC unroll 6
  for (int y = 0; y < Transform::kOutSize; ++y) {
    Transform::apply(intermediate[y], out);
    sink.store_row(y, out);
  }
}

// A square grid of vectors, `stride` floats apart, as a source or a sink.
template <int kSize>
struct VectorGrid {
  float* data;
  Index stride;

  HWY_INLINE Vec load_at(int y, int x) const { return load(data + (y * kSize + x) * stride); }
  HWY_INLINE void store_row(int y, const Vec* row) const {
    for (int x = 0; x < kSize; ++x) store(row[x], data + (y * kSize + x) * stride);
  }
};

}  // namespace skytape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
