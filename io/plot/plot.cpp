#include "io/plot/plot.h"

#include <cairo.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <memory>
#include <numbers>

#include "base/error.h"
#include "io/json.h"
#include "io/plot/font.h"
#include "io/system/files.h"

namespace skytape {
namespace {

using Colour = std::array<double, 3>;
using Surface = std::unique_ptr<cairo_surface_t, decltype(&cairo_surface_destroy)>;

constexpr double kLeftMargin = 100, kTopMargin = 56, kBottomMargin = 72, kTickLength = 6;

// A colour map from dark blue through red to pale yellow, with linearly increasing lightness.
Colour map_colour(double level) {
  constexpr std::array<Colour, 6> kStops{{{0.03, 0.04, 0.14},
                                          {0.20, 0.15, 0.45},
                                          {0.54, 0.21, 0.52},
                                          {0.85, 0.35, 0.37},
                                          {0.97, 0.64, 0.29},
                                          {1.00, 0.96, 0.76}}};
  const double position = std::clamp(level, 0.0, 1.0) * (kStops.size() - 1);
  const auto stop = std::min(static_cast<std::size_t>(position), kStops.size() - 2);
  Colour colour{};
  for (std::size_t c = 0; c < colour.size(); ++c) {
    colour[c] =
        std::lerp(kStops[stop][c], kStops[stop + 1][c], position - static_cast<double>(stop));
  }
  return colour;
}

// If `is_log`, the axis limits and all values are base-10 logarithms.
struct AxisScale {
  Axis axis;
  bool is_log = false;

  double normalise(double value) const { return (value - axis.low) / (axis.high - axis.low); }

  // Round values, about six of them.
  std::vector<double> compute_ticks() const {
    const auto [low, high] = std::minmax(axis.low, axis.high);
    const double decade = std::pow(10, std::floor(std::log10((high - low) / 3)));
    const double decade_count = (high - low) / decade;
    double step = decade * (decade_count > 15 ? 5 : (decade_count > 7 ? 2 : 1));
    if (is_log) step = std::ceil(step);
    std::vector<double> values;
    for (auto i = std::lround(std::ceil(low / step)); static_cast<double>(i) * step <= high; ++i) {
      values.push_back(static_cast<double>(i) * step);
    }
    return values;
  }
  std::string format_tick(double value) const {
    const std::string text =
        is_log ? fmt::format("{:.3g}", std::pow(10, value)) : fmt::format("{:.6g}", value);
    return text.starts_with('-') ? "−" + text.substr(1) : text;
  }
};

Axis make_axis(std::string label, double low, double high) {
  if (!(low <= high)) return {std::move(label), 0, 1};
  const double margin =
      high - low > 1e-6 * std::abs(high) ? 0 : (high == 0 ? 1 : std::abs(high) / 2);
  return {std::move(label), low - margin, high + margin};
}

struct Box {
  double left, top, width, height;
  double right() const { return left + width; }
  double bottom() const { return top + height; }
};

class Canvas {
 public:
  Canvas(double width, double height)
      : surface_(cairo_image_surface_create(CAIRO_FORMAT_RGB24, static_cast<int>(width),
                                            static_cast<int>(height)),
                 cairo_surface_destroy),
        cairo_(cairo_create(surface_.get()), cairo_destroy) {
    set_colour({1, 1, 1});
    cairo_paint(cairo());
    set_colour({0, 0, 0});
    cairo_set_font_size(cairo(), 16);
    cairo_set_font_face(cairo(), get_plot_font());
    cairo_set_line_width(cairo(), 1);
  }

  cairo_t* cairo() const { return cairo_.get(); }
  void set_colour(const Colour& c) const { cairo_set_source_rgb(cairo(), c[0], c[1], c[2]); }

  // `anchor` is the fraction of the text's width that lies before (x, y).
  void draw_text(const std::string& bytes, double x, double y, double anchor,
                 bool is_horizontal = true) const {
    const std::string utf8 = sanitise_utf8(bytes);
    cairo_text_extents_t extents;
    cairo_text_extents(cairo(), utf8.c_str(), &extents);
    cairo_save(cairo());
    cairo_translate(cairo(), x, y);
    if (!is_horizontal) cairo_rotate(cairo(), -std::numbers::pi / 2);
    cairo_move_to(cairo(), -anchor * extents.x_advance, 6);
    cairo_show_text(cairo(), utf8.c_str());
    cairo_restore(cairo());
  }

  void draw_line(double x, double y, double dx, double dy) const {
    cairo_move_to(cairo(), x, y);
    cairo_rel_line_to(cairo(), dx, dy);
    cairo_stroke(cairo());
  }

  void draw_frame(const Box& box) const {
    cairo_rectangle(cairo(), box.left, box.top, box.width, box.height);
    cairo_stroke(cairo());
  }

  void draw_x_axis(const Box& box, const AxisScale& scale) const {
    for (const double value : scale.compute_ticks()) {
      const double x = box.left + scale.normalise(value) * box.width;
      draw_line(x, box.bottom(), 0, kTickLength);
      draw_text(scale.format_tick(value), x, box.bottom() + 20, 0.5);
    }
    draw_text(scale.axis.label, box.left + box.width / 2, box.bottom() + 48, 0.5);
  }

  void draw_y_axis(const Box& box, const AxisScale& scale, bool on_right = false) const {
    const double x = on_right ? box.right() : box.left;
    const double direction = on_right ? 1 : -1;
    for (const double value : scale.compute_ticks()) {
      const double y = box.bottom() - scale.normalise(value) * box.height;
      draw_line(x, y, direction * kTickLength, 0);
      draw_text(scale.format_tick(value), x + direction * 10, y, on_right ? 0 : 1);
    }
    draw_text(scale.axis.label, x + direction * 84, box.top + box.height / 2, 0.5, false);
  }

  // A horizontal line is labelled to the left of the map, and any other near its midpoint.
  void draw_grid_line(const Box& box, const Curve& curve) const {
    const bool on_map = curve.y.front() != curve.y.back();
    const auto x = [&](std::size_t i) { return box.left + curve.x[i] * box.width; };
    const auto y = [&](std::size_t i) { return box.bottom() - curve.y[i] * box.height; };
    cairo_set_source_rgba(cairo(), 1, 1, 1, 0.35);
    cairo_new_path(cairo());
    for (std::size_t i = 0; i < curve.x.size(); ++i) cairo_line_to(cairo(), x(i), y(i));
    cairo_stroke(cairo());
    const std::size_t middle = curve.x.size() / 2;
    set_colour(on_map ? Colour{1, 1, 1} : Colour{0, 0, 0});
    if (on_map) draw_text(curve.label, x(middle), y(middle) + 26, 0.5);
    if (!on_map) draw_text(curve.label, x(0) - 12, y(0) + 40 * (0.5 - curve.y[0]), 1);
    set_colour({0, 0, 0});
  }

  void draw_image(const Box& box, const Cube& map, const AxisScale& colours) const {
    constexpr Index kMaxDimension = 16384;  // below Cairo's limit of 32767
    const Index y_stride = ceil_div(map.height, kMaxDimension);
    const Index x_stride = ceil_div(map.width, kMaxDimension);
    const auto width = static_cast<int>(map.width / x_stride);
    const auto height = static_cast<int>(map.height / y_stride);
    std::vector<std::uint32_t> pixels(Index{width} * height);
    for (Index i = 0; i < std::ssize(pixels); ++i) {
      const float value = map.values[i / width * y_stride * map.width + i % width * x_stride];
      if (!std::isfinite(value)) continue;
      pixels[i] = 0xff;
      for (const double channel : map_colour(colours.normalise(value))) {
        pixels[i] = (pixels[i] << 8U) | static_cast<std::uint32_t>(std::lround(255 * channel));
      }
    }
    const Surface image(
        cairo_image_surface_create_for_data(reinterpret_cast<unsigned char*>(pixels.data()),
                                            CAIRO_FORMAT_ARGB32, width, height, 4 * width),
        cairo_surface_destroy);
    cairo_save(cairo());
    cairo_translate(cairo(), box.left, box.bottom());
    cairo_scale(cairo(), box.width / width, -box.height / height);
    cairo_set_source_surface(cairo(), image.get(), 0, 0);
    cairo_pattern_set_filter(cairo_get_source(cairo()),
                             box.width >= width ? CAIRO_FILTER_NEAREST : CAIRO_FILTER_GOOD);
    cairo_paint(cairo());
    cairo_restore(cairo());
  }

  void save_png(const std::string& title, const Box& box, const std::string& path) const {
    set_colour({0, 0, 0});
    cairo_set_font_size(cairo(), 20);
    draw_text(title, box.left + box.width / 2, kTopMargin / 2, 0.5);
    cairo_status_t status = cairo_status(cairo());  // a Cairo error is sticky
    std::string png;  // write_file reports the system's cause of a failure, and Cairo does not
    const auto append_bytes = [](void* target, const unsigned char* bytes, unsigned count) {
      static_cast<std::string*>(target)->append(bytes, bytes + count);
      return CAIRO_STATUS_SUCCESS;
    };
    if (status == CAIRO_STATUS_SUCCESS) {
      status = cairo_surface_write_to_png_stream(surface_.get(), append_bytes, &png);
    }
    if (status != CAIRO_STATUS_SUCCESS) throw WriteError(path, cairo_status_to_string(status));
    write_file(path, png);
  }

 private:
  Surface surface_;
  std::unique_ptr<cairo_t, decltype(&cairo_destroy)> cairo_;
};

// Clips the outer 0.1% quantiles, so that outliers do not compress the colour scale.
Axis compute_colour_range(const MapPlot& plot) {
  std::vector<float> values;
  std::ranges::copy_if(plot.map.get_map(0), std::back_inserter(values),
                       [](float v) { return std::isfinite(v); });
  if (values.empty()) return {plot.colour_label, 0, 1};
  const auto quantile = [&](double level) {
    const auto nth = values.begin() + std::lround(level * static_cast<double>(values.size() - 1));
    std::ranges::nth_element(values, nth);
    return *nth;
  };
  return make_axis(plot.colour_label, quantile(0.001), quantile(0.999));
}

AxisScale make_scale(const LinePlot& plot, std::vector<double> Curve::* values,
                     const std::string& label, bool is_log) {
  double low = std::numeric_limits<double>::infinity();
  double high = -low;
  for (const Curve& curve : plot.curves) {
    for (double value : curve.*values) {
      if (is_log) value = std::log10(value);
      if (!std::isfinite(value)) continue;
      low = std::min(low, value);
      high = std::max(high, value);
    }
  }
  if (is_log && high - low < 1.5) return make_scale(plot, values, label, false);
  const double margin = values == &Curve::y ? 0.04 * (high - low) : 0;
  return {make_axis(label, low - margin, high + margin), is_log};
}

}  // namespace

void write_png(const std::string& path, const MapPlot& plot) {
  const double aspect = plot.aspect.value_or(static_cast<double>(plot.map.width) /
                                             static_cast<double>(plot.map.height));
  const double height = std::round(std::clamp(960 / aspect, 120.0, 640.0));
  const Box box{plot.y ? kLeftMargin : 56, kTopMargin,
                std::round(std::clamp(height * aspect, 120.0, 960.0)), height};
  const Box bar{box.right() + 24, box.top, 20, box.height};
  const Canvas canvas(bar.right() + kLeftMargin + 4, box.bottom() + (plot.x ? kBottomMargin : 48));
  const AxisScale colours{compute_colour_range(plot)};
  canvas.draw_image(box, plot.map, colours);
  if (plot.x && plot.y) {
    canvas.draw_frame(box);
    canvas.draw_x_axis(box, {*plot.x});
    canvas.draw_y_axis(box, {*plot.y});
  }
  for (const Curve& curve : plot.grid_lines) canvas.draw_grid_line(box, curve);
  canvas.draw_text(plot.caption, box.left + box.width / 2, box.bottom() + 26, 0.5);
  Cube gradient = Cube::zeros(1, 256, 1);
  for (Index i = 0; i < gradient.height; ++i) gradient.values[i] = static_cast<float>(i) / 255;
  canvas.draw_image(bar, gradient, {{"", 0, 1}});
  canvas.draw_frame(bar);
  canvas.draw_y_axis(bar, colours, true);
  canvas.save_png(plot.title, box, path);
}

void write_png(const std::string& path, const LinePlot& plot) {
  constexpr std::array<Colour, 5> kLineColours{{{0.11, 0.37, 0.68},
                                                {0.84, 0.37, 0.0},
                                                {0.0, 0.58, 0.42},
                                                {0.72, 0.33, 0.62},
                                                {0.3, 0.3, 0.3}}};
  const Box box{kLeftMargin, kTopMargin, 760, 460};
  const Canvas canvas(box.right() + 40, box.bottom() + kBottomMargin);
  const AxisScale x = make_scale(plot, &Curve::x, plot.x_label, plot.log_x);
  const AxisScale y = make_scale(plot, &Curve::y, plot.y_label, plot.log_y);
  canvas.draw_frame(box);
  canvas.draw_x_axis(box, x);
  canvas.draw_y_axis(box, y);
  cairo_set_line_width(canvas.cairo(), 2);
  for (std::size_t c = 0; c < plot.curves.size(); ++c) {
    const Curve& curve = plot.curves[c];
    canvas.set_colour(kLineColours[c % kLineColours.size()]);
    cairo_new_path(canvas.cairo());
    for (std::size_t i = 0; i < curve.x.size(); ++i) {
      const double x_fraction = x.normalise(x.is_log ? std::log10(curve.x[i]) : curve.x[i]);
      const double y_fraction = y.normalise(y.is_log ? std::log10(curve.y[i]) : curve.y[i]);
      if (!std::isfinite(x_fraction + y_fraction)) continue;
      cairo_line_to(canvas.cairo(), box.left + x_fraction * box.width,
                    box.bottom() - y_fraction * box.height);
    }
    cairo_stroke(canvas.cairo());
    canvas.draw_text(curve.label, box.right() - 14, box.top + 22 * static_cast<double>(c + 1), 1);
  }
  canvas.save_png(plot.title, box, path);
}

}  // namespace skytape
