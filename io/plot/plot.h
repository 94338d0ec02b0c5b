#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/cube.h"

namespace skytape {

struct Axis {
  std::string label;
  double low, high;
};

struct Curve {
  std::string label;
  std::vector<double> x, y;
};

// The first map of a cube in colour, y up, beside a colour bar. NaN pixels stay blank.
struct MapPlot {
  std::string title;
  std::string colour_label;
  Cube map;
  std::optional<Axis> x, y;
  std::optional<double> aspect;   // width over height, where pixels need not be square
  std::vector<Curve> grid_lines;  // lines over a map without axes, from 0 to 1
  std::string caption;            // below such a map
};

struct LinePlot {
  std::string title, x_label, y_label;
  std::vector<Curve> curves;
  bool log_x = false, log_y = false;
};

void write_png(const std::string& path, const MapPlot& plot);
void write_png(const std::string& path, const LinePlot& plot);

}  // namespace skytape
