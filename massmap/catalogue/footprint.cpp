#include "massmap/catalogue/footprint.h"

#include <algorithm>
#include <limits>

#include "base/range.h"
#include "base/uninitialised_vector.h"
#include "base/wide_vectors.h"
#include "io/angle_unit.h"

namespace skytape {
namespace {

constexpr double kInfiniteOffset = std::numeric_limits<double>::infinity();

struct Point {
  double x, y;
  const Vector* source;

  bool operator<(const Point& other) const { return x < other.x || (x == other.x && y < other.y); }
};

// A box inside the hull of a sample of the points, spanned by its four most diagonal ones.
std::array<Range, 2> find_inner_box(const SkyFrame& frame, std::span<const Vector> points) {
  constexpr std::size_t kStride = 16;
  std::array<std::complex<double>, 4> corners{};  // anticlockwise from the upper right
  for (std::size_t i = 0; i < points.size(); i += kStride) {
    std::complex<double> position = frame.project(points[i]);
    for (std::complex<double>& corner : corners) {
      if (position.real() + position.imag() > corner.real() + corner.imag()) corner = position;
      position = {position.imag(),
                  -position.real()};  // each corner is stored rotated to the upper right
    }
  }
  const auto get_half_extent = [&](int edge) {
    return std::min(corners[edge].real(), corners[(edge + 3) % 4].imag());
  };
  return {{{-get_half_extent(2), get_half_extent(0)}, {-get_half_extent(3), get_half_extent(1)}}};
}

// Zero for a point in the box, and otherwise its cosine from the frame's centre, plus two.
SKYTAPE_WIDE_VECTORS void mark_outer_points(const SkyFrame frame, const std::array<Range, 2> box,
                                            std::span<const Vector> points,
                                            double* __restrict marks) {
  for (std::size_t i = 0; i < points.size(); ++i) {
    const double x = dot(points[i], frame.west);
    const double y = dot(points[i], frame.north);
    const double z = dot(points[i], frame.radial);
    const double margin = std::min(std::min(std::min(x - box[0].low * z, box[0].high * z - x),
                                            std::min(y - box[1].low * z, box[1].high * z - y)),
                                   z);
    marks[i] = margin > 0 ? 0 : z + 2;
  }
}

// Removes most remaining interior points without sorting: in vertical strips, those that have a
// higher and a lower point on each side.
void remove_interior_points(std::vector<Point>& points) {
  constexpr Index kStripCount = 128;
  Range x_range;
  for (const Point& point : points) x_range.add(point.x);
  if (x_range.length() < 1e-12) return;
  const double scale = (kStripCount - 1) / x_range.length();
  const auto get_strip = [&](const Point& p) {
    return static_cast<Index>((p.x - x_range.low) * scale);
  };
  std::array<Range, kStripCount> y_ranges;
  for (const Point& point : points) y_ranges[get_strip(point)].add(point.y);
  std::array<Range, kStripCount> left;
  std::array<Range, kStripCount> right;
  for (Index i = 1, j = kStripCount - 2; i < kStripCount; ++i, --j) {
    left[i] = left[i - 1];
    left[i].add(y_ranges[i - 1]);
    right[j] = right[j + 1];
    right[j].add(y_ranges[j + 1]);
  }
  std::erase_if(points, [&](const Point& point) {
    const Index i = get_strip(point);
    return point.y > std::max(left[i].low, right[i].low) &&
           point.y < std::min(left[i].high, right[i].high);
  });
}

// Andrew's monotone chain.
std::vector<Vector> compute_convex_hull(std::vector<Point> points) {
  std::sort(points.begin(), points.end());
  std::vector<Vector> corners;
  for (int edge = 0; edge < 2; ++edge) {
    std::vector<Point> chain;
    for (const Point& c : points) {
      while (chain.size() >= 2) {
        const Point& a = chain[chain.size() - 2];
        const Point& b = chain.back();
        if ((b.x - a.x) * (c.y - a.y) > (b.y - a.y) * (c.x - a.x)) break;
        chain.pop_back();
      }
      chain.push_back(c);
    }
    if (chain.size() > 1) chain.pop_back();  // the other half of the hull starts there
    for (const Point& point : chain) corners.push_back(*point.source);
    std::ranges::reverse(points);
  }
  return corners;
}

std::array<Range, 2> compute_bounding_box(const SkyFrame& centre,
                                          const std::vector<Vector>& corners) {
  std::array<Range, 2> box;
  for (const Vector& corner : corners) {
    const bool is_in_front = dot(corner, centre.radial) > 0;
    const std::complex<double> position =
        is_in_front ? centre.project(corner) : std::complex(kInfiniteOffset, kInfiniteOffset);
    box[0].add(position.real());
    box[1].add(position.imag());
  }
  return box;
}

}  // namespace

Footprint::Footprint(std::span<const Vector> points) {
  if (points.empty()) return;
  const double min_cosine = std::cos(2 * kMaxFlatRadiusDegrees * kRadiansPerDegree);
  const SkyFrame frame = SkyFrame::from_direction(points[0]);
  UninitialisedVector<double> marks(points.size());
  mark_outer_points(frame, find_inner_box(frame, points), points, marks.data());
  std::vector<Point> projected;
  for (std::size_t i = 0; i < points.size(); ++i) {
    if (marks[i] == 0) continue;
    is_too_wide_ = marks[i] - 2 < min_cosine;
    if (is_too_wide_) return;
    const std::complex<double> position = frame.project(points[i]);
    projected.push_back({position.real(), position.imag(), &points[i]});
  }
  remove_interior_points(projected);
  corners_ = compute_convex_hull(std::move(projected));
}

void Footprint::add(const Footprint& other) {
  is_too_wide_ = is_too_wide_ || other.is_too_wide_;
  if (is_too_wide_) return;
  corners_.append_range(other.corners_);
  *this = Footprint(corners_);
}

std::array<double, 2> Footprint::compute_centre() const {
  // The box rotates with its centre. Half steps prevent overshooting near a pole.
  constexpr int kIterationCount = 64;
  Vector centre{};
  for (const Vector& corner : corners_) {
    for (int axis = 0; axis < 3; ++axis) centre[axis] += corner[axis];
  }
  for (int i = 0; i < kIterationCount; ++i) {
    const SkyFrame frame = SkyFrame::from_direction(centre);
    const auto [x, y] = compute_bounding_box(frame, corners_);
    for (int axis = 0; axis < 3; ++axis) {
      centre[axis] = frame.radial[axis] +
                     (x.midpoint() * frame.west[axis] + y.midpoint() * frame.north[axis]) / 2;
    }
  }
  return SkyFrame::compute_angles(centre);
}

std::array<double, 2> Footprint::compute_half_extent(const SkyFrame& centre) const {
  const auto [x, y] = compute_bounding_box(centre, corners_);
  return {std::max(-x.low, x.high), std::max(-y.low, y.high)};
}

}  // namespace skytape
