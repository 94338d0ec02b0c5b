#pragma once

#include <cmath>
#include <numbers>

#include "autograd/context.h"
#include "base/portable.h"

namespace skytape {

// An elliptical NFW halo. Lengths are in pixels. One of zero strength is padding.
struct Halo {
  float x, y;
  float strength, radius, concentration;
  float major_x, major_y;  // the direction of the major axis
  float elongation;        // the square root of the axis ratio
};

// The square of pixels that a halo covers. It may cross the edges of the periodic map.
struct HaloFootprint {
  SKYTAPE_PORTABLE explicit HaloFootprint(const Halo& halo) {
    const float half_size = get_cutoff_radius(halo) * halo.elongation;
    left = static_cast<Index>(ceilf(halo.x - half_size));
    top = static_cast<Index>(ceilf(halo.y - half_size));
    size = halo.strength > 0 ? static_cast<Index>(2 * half_size) + 1 : 0;
  }

  SKYTAPE_PORTABLE static float get_cutoff_radius(const Halo& halo) {
    constexpr float kCutoffInRadii = 2.2F;
    return hypotf(kCutoffInRadii * halo.radius, 1.2F);
  }

  Index left, top, size;
};

// A halo's κ. The rational function is within 7% of the projected NFW profile beyond a tenth of the
// scale radius, and the softening approximates the mean over a pixel.
class HaloProfile {
 public:
  SKYTAPE_PORTABLE explicit HaloProfile(const Halo& halo)
      : halo_(halo),
        scale_(halo.radius / halo.concentration),
        cutoff_(HaloFootprint::get_cutoff_radius(halo)) {
    constexpr float kOuterMass = 1.15F;  // the mass within the cutoff, over the halo's own
    constexpr int kRingCount = 16;
    float sum = 0;
    for (int ring = 0; ring < kRingCount; ++ring) {
      const float u = (static_cast<float>(ring) + 0.5F) / kRingCount;
      sum += evaluate_radially(square(cutoff_ * u * u)) * u * u * u;
    }
    amplitude_ = kOuterMass * halo.strength * kRingCount /
                 (4 * std::numbers::pi_v<float> * square(cutoff_) * sum);
  }

  // At an offset from the halo's centre.
  SKYTAPE_PORTABLE float operator()(float dx, float dy) const {
    return evaluate_radially(
        square((1 / halo_.elongation) * (dx * halo_.major_x + dy * halo_.major_y)) +
        square(halo_.elongation * (dy * halo_.major_x - dx * halo_.major_y)));
  }

 private:
  SKYTAPE_PORTABLE float evaluate_radially(float squared_distance) const {
    const float r = sqrtf(squared_distance + 0.1F);
    const float taper = std::max(0.0F, 1 - squared_distance * (1 / square(cutoff_)));
    return amplitude_ * square(taper) / ((r + 0.25F * scale_) * (r + 1.4F * scale_));
  }

  Halo halo_;
  float scale_, cutoff_;
  float amplitude_ = 1;
};

SKYTAPE_PORTABLE inline Index wrap_index(Index i, Index size) { return (i % size + size) % size; }

// Adds the convergence of each map's haloes to it.
struct PaintHaloes {
  Index map_count, haloes_per_map, height, width;
  const Halo* haloes;
  float* kappa;

  void on_cpu(Context& context) const;
  void on_cuda(Context& context) const;
};

}  // namespace skytape
