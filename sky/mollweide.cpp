#include <fmt/format.h>
#include <healpix_base.h>

#include <cmath>
#include <limits>
#include <map>
#include <numbers>

#include "sky/sky_map.h"

namespace skytape {
namespace {

using std::numbers::pi;

// The height in the ellipse is the sine of `angle`.
double compute_sin_latitude(double angle) { return (2 * angle + std::sin(2 * angle)) / pi; }

std::vector<Curve> make_graticule() {
  std::vector<Curve> lines;
  for (int latitude = -60; latitude <= 60; latitude += 30) {
    double angle = 0;
    for (int i = 0; i < 50; ++i) {
      angle += (std::sin(latitude * pi / 180) - compute_sin_latitude(angle)) * pi / 4;
    }
    const double y = (1 + std::sin(angle)) / 2;
    lines.push_back({fmt::format("{}{}°", latitude < 0 ? "−" : "", std::abs(latitude)),
                     {(1 - std::cos(angle)) / 2, (1 + std::cos(angle)) / 2},
                     {y, y}});
  }
  for (int longitude = -120; longitude <= 120; longitude += 60) {
    Curve& line = lines.emplace_back(Curve{fmt::format("{}°", (longitude + 360) % 360)});
    for (int step = -30; step <= 30; ++step) {
      line.x.push_back(0.5 - longitude / 360.0 * std::cos(step * pi / 60));
      line.y.push_back((1 + std::sin(step * pi / 60)) / 2);
    }
  }
  return lines;
}

}  // namespace

MapPlot plot_mollweide(const SkyMap& map, std::string title) {
  const Healpix_Base base(static_cast<int>(map.grid.nside), RING, SET_NSIDE);
  Cube image = Cube::zeros(1, 480, 960);
  const auto normalise = [](Index i, Index size) {
    return static_cast<double>(2 * i + 1) / static_cast<double>(size) - 1;
  };
  for (Index y = 0; y < image.height; ++y) {
    const double angle = std::asin(normalise(y, image.height));
    const double z = compute_sin_latitude(angle);
    for (Index x = 0; x < image.width; ++x) {
      const double longitude = -pi * normalise(x, image.width) / std::cos(angle);
      const double value =
          std::abs(longitude) <= pi ? map.values[base.zphi2pix(z, longitude + 2 * pi)] : kUnseen;
      image.values[y * image.width + x] =
          value == kUnseen ? std::numeric_limits<float>::quiet_NaN() : static_cast<float>(value);
    }
  }
  const std::map<std::string, std::string> frames{{"G", "Galactic longitude and latitude"},
                                                  {"E", "Ecliptic longitude and latitude"},
                                                  {"C", "Right ascension and declination"},
                                                  {"", "Longitude and latitude"}};
  return {.title = std::move(title),
          .colour_label = fmt::format("signal ({})", map.unit.empty() ? "data units" : map.unit),
          .map = std::move(image),
          .grid_lines = make_graticule(),
          .caption = frames.at(map.grid.frame)};
}

}  // namespace skytape
