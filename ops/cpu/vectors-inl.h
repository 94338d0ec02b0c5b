// Vector helpers. Highway includes this once for each target, hence the toggling guard.
#if defined(SKYTAPE_OPS_CPU_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SKYTAPE_OPS_CPU_VECTORS_INL_H
#undef SKYTAPE_OPS_CPU_VECTORS_INL_H
#else
#define SKYTAPE_OPS_CPU_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include "base/portable.h"

HWY_BEFORE_NAMESPACE();
namespace skytape::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Vec = hn::Vec<FloatTag>;
inline constexpr FloatTag kFloatTag;
inline constexpr Index kLanes = hn::MaxLanes(kFloatTag);

// The size of a register tile: half of the target's vector registers.
inline constexpr int kAccumulatorCount = kLanes == 16 || HWY_ARCH_ARM_A64 ? 16 : 8;

HWY_INLINE Vec zero() { return hn::Zero(kFloatTag); }
HWY_INLINE Vec splat(float x) { return hn::Set(kFloatTag, x); }
HWY_INLINE Vec load(const float* source) { return hn::LoadU(kFloatTag, source); }
HWY_INLINE void store(Vec v, float* destination) { hn::StoreU(v, kFloatTag, destination); }
HWY_INLINE float sum_lanes(Vec v) { return hn::GetLane(hn::SumOfLanes(kFloatTag, v)); }

// Masks the first `count` lanes of a vector, for array tails.
class LaneMask {
 public:
  explicit LaneMask(Index count)
      : mask_(hn::FirstN(kFloatTag, HWY_MIN(count, kLanes))), is_full_(count >= kLanes) {}

  // Zeroes the other lanes. They are still read, which the CPU allocator's padding makes safe.
  HWY_INLINE Vec load(const float* source) const {
    return hn::IfThenElseZero(mask_, hn::LoadU(kFloatTag, source));
  }
  HWY_INLINE void store(Vec v, float* destination) const {
    if (is_full_) {
      hn::StoreU(v, kFloatTag, destination);
    } else {
      hn::BlendedStore(v, mask_, kFloatTag, destination);
    }
  }

 private:
  hn::Mask<FloatTag> mask_;
  bool is_full_;
};

// LeakyRelu on vectors, for slopes from 0 to 1.
HWY_INLINE Vec activate(Vec x, Vec slope) { return hn::Max(x, slope * x); }
HWY_INLINE Vec activate_backward(Vec y, Vec dy, Vec slope) {
  return hn::IfThenElse(y > zero(), dy, slope * dy);
}

}  // namespace skytape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
