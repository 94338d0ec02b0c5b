#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "ops/reductions.h"

namespace skytape {

struct Vector3 {
  float x, y, z;

  SKYTAPE_PORTABLE float dot(Vector3 other) const {
    return x * other.x + y * other.y + z * other.z;
  }
};

// A pixel's contrast is the range of its neighbours' values. Bins are half an octave wide.
inline constexpr int kContrastBinCount = 128;
inline std::uint8_t get_contrast_bin(double contrast) {
  return static_cast<std::uint8_t>(
      std::clamp(2 * std::log2(contrast) + kContrastBinCount / 2.0, 0.0, kContrastBinCount - 1.0));
}

// The map around a pixel, as a quadratic in the offsets x (east) and y (north) in radians.
struct LocalSky {
  float cos_longitude, sin_longitude, cos_latitude, sin_latitude;
  float slope_x, slope_y, curvature_xx, curvature_xy, curvature_yy;
  std::uint8_t contrast_bin;
  bool is_above_neighbours;

  SKYTAPE_PORTABLE Vector3 get_centre() const {
    return {cos_latitude * cos_longitude, cos_latitude * sin_longitude, sin_latitude};
  }
  SKYTAPE_PORTABLE Vector3 get_east() const { return {-sin_longitude, cos_longitude, 0}; }
  SKYTAPE_PORTABLE Vector3 get_north() const {
    return {-sin_latitude * cos_longitude, -sin_latitude * sin_longitude, cos_latitude};
  }
};

struct GetContrastBins {
  const LocalSky* sky;
  std::int32_t* bins;

  SKYTAPE_PORTABLE int operator()(Index p, Index i) const { return bins[i] = sky[p].contrast_bin; }
  SKYTAPE_PORTABLE void finish(Index /*pixel*/, int /*sum*/) const {}
};
SKYTAPE_KERNEL(ReduceSegments<GetContrastBins>);

}  // namespace skytape
