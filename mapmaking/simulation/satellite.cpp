#include "mapmaking/simulation/satellite.h"

#include <pointing.h>

#include <algorithm>

#include "base/error.h"
#include "io/table/text_table.h"
#include "sky/frames.h"

namespace skytape {

SpinAxes::SpinAxes(const std::string& path) {
  const auto rows = read_number_rows(path).rows;
  require(rows.size() >= 2 && rows[0].size() == 3,
          "{}: expected at least two rows of ring number, ecliptic longitude and latitude", path);
  for (const std::vector<double>& row : rows) {
    require(std::isfinite(row[0] + row[1]) && (rows_.empty() || row[0] > rows_.back().ring),
            "{}: has ring {} at longitude {}, but finite values and ascending rings are expected",
            path, row[0], row[1]);
    require(std::abs(row[2]) < 90,
            "{}: ring {} has the latitude {}, but degrees between -90 and 90 are expected", path,
            row[0], row[2]);
    rows_.push_back({row[0], pointing((90 - row[2]) * kDegree, row[1] * kDegree).to_vec3()});
  }
}

vec3 SpinAxes::get_axis(double fraction) const {
  if (rows_.empty()) {
    constexpr double kCycloid = 7.5 * kDegree;
    const double years = kDefaultYears * fraction;
    const vec3 pole(0, 0, 1);
    const vec3 anti_sun(std::cos(kTurn * years), std::sin(kTurn * years), 0);
    return anti_sun * std::cos(kCycloid) +
           (pole * std::cos(2 * kTurn * years) +
            crossprod(pole, anti_sun) * std::sin(2 * kTurn * years)) *
               std::sin(kCycloid);
  }
  const double ring = std::lerp(rows_.front().ring, rows_.back().ring, fraction);
  const auto next =
      std::ranges::upper_bound(rows_.begin() + 1, rows_.end() - 1, ring, {}, &Row::ring);
  const Row& previous = next[-1];
  const double weight = (ring - previous.ring) / (next->ring - previous.ring);
  return (previous.axis * (1 - weight) + next->axis * weight).Norm();
}

SpinFrame::SpinFrame(const vec3& ecliptic_axis, const rotmatrix& frame) {
  axis_ = frame.Transform(ecliptic_axis);
  up_ = frame.Transform((vec3(0, 0, 1) - ecliptic_axis * ecliptic_axis.z).Norm());
  right_ = crossprod(axis_, up_);
}

double evaluate_toy_galaxy(const vec3& direction, double beam) {
  const double disc = std::hypot(3 * kDegree, beam);
  const double bulge = std::hypot(12 * kDegree, beam);
  return 6 / disc * std::exp(-square(direction.z / disc) / 2) * (1 + 0.6 * direction.x) +
         4 / square(bulge) * std::exp((direction.x - 1) / square(bulge));
}

Cube make_toy_sidelobes(const SpinAxes& axes) {
  constexpr Index kImageSize = 256;
  const rotmatrix galactic = make_frame_rotation("E", "G");
  Cube image = Cube::zeros(1, kImageSize, kImageSize);
  for (Index y = 0; y < kImageSize; ++y) {
    const SpinFrame spin(
        axes.get_axis(static_cast<double>(y) / kImageSize / axes.get_period_count()), galactic);
    for (Index x = 0; x < kImageSize; ++x) {
      const double phase = kTurn * static_cast<double>(x) / kImageSize;
      image.values[y * kImageSize + x] = static_cast<float>(
          evaluate_toy_galaxy(spin.get_direction(5 * kDegree, phase), 3 * kDegree) +
          0.5 * evaluate_toy_galaxy(spin.get_direction(kOpeningAngle - 15 * kDegree, phase),
                                    12 * kDegree));
    }
  }
  return image;
}

}  // namespace skytape
