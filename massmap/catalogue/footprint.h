#pragma once

#include <array>
#include <span>
#include <vector>

#include "massmap/maps/tangent_plane.h"

namespace skytape {

inline constexpr double kMaxFlatRadiusDegrees = 15;

// The convex hull of points on the sky. Every tangent plane keeps great circles straight, so its
// corners give the points' extent about any centre, without another pass over them.
class Footprint {
 public:
  Footprint() = default;
  explicit Footprint(std::span<const Vector> points);

  void add(const Footprint& other);

  bool is_too_wide() const { return is_too_wide_; }  // for a flat map; then it has no hull

  // RA and Dec of the centre of the bounding box, in radians.
  std::array<double, 2> compute_centre() const;

  // The half-extents of the smallest box about `centre`, or infinity for the opposite hemisphere.
  std::array<double, 2> compute_half_extent(const SkyFrame& centre) const;

 private:
  std::vector<Vector> corners_;
  bool is_too_wide_ = false;
};

}  // namespace skytape
