#include "massmap/maps/pixel_shape.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "io/angle_unit.h"
#include "massmap/maps/tangent_plane.h"

namespace skytape {
namespace {

using PlaneVector = std::array<double, 2>;

std::string get_wcs_text(const Record& wcs, const std::string& keyword) {
  const auto card = std::ranges::find(wcs, keyword, &Record::value_type::first);
  return card == wcs.end() ? "" : std::string(trim(to_exact_string(card->second)));
}

// The direction of the intermediate world coordinates (x, y), in radians, up to a rotation of the
// sphere. The equations are those of Calabretta & Greisen (2002) with default parameters.
std::optional<Vector> deproject(std::string_view code, double x, double y) {
  const double radius = std::hypot(x, y);
  const auto make_zenithal_direction = [&](double distance) {
    return SkyFrame(std::atan2(y, x), std::numbers::pi / 2 - distance).radial;
  };
  if (code == "TAN" || code == "TPV") return make_zenithal_direction(std::atan(radius));
  if (code == "SIN") return make_zenithal_direction(std::asin(radius));
  if (code == "ARC") return make_zenithal_direction(radius);
  if (code == "STG") return make_zenithal_direction(2 * std::atan(radius / 2));
  if (code == "ZEA") return make_zenithal_direction(2 * std::asin(radius / 2));
  if (code == "CAR") return SkyFrame(x, y).radial;
  if (code == "CEA") return SkyFrame(x, std::asin(y)).radial;
  if (code == "MER") return SkyFrame(x, std::atan(std::sinh(y))).radial;
  if (code == "SFL" || code == "GLS") return SkyFrame(x / std::cos(y), y).radial;
  if (code == "AIT") {
    const double z = std::sqrt(1 - square(x / 4) - square(y / 2));
    return SkyFrame(2 * std::atan2(z * x / 2, 2 * z * z - 1), std::asin(y * z)).radial;
  }
  if (code == "MOL") {
    const double root = std::sqrt(2 - y * y);
    const double sine = (2 * std::asin(y / std::numbers::sqrt2) + y * root) / std::numbers::pi;
    return SkyFrame(std::numbers::pi * x / (2 * root), std::asin(sine)).radial;
  }
  return std::nullopt;
}

struct PixelShape {
  template <class Step>
  static PixelShape from_steps(const Step& x, const Step& y) {
    const auto compute_dot = [](const Step& a, const Step& b) {
      return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
    };
    constexpr double kArcminPerRadian = 60 / kRadiansPerDegree;
    const double x_length = std::sqrt(compute_dot(x, x));
    const double y_length = std::sqrt(compute_dot(y, y));
    return {x_length * kArcminPerRadian, y_length * kArcminPerRadian,
            compute_dot(x, y) / (x_length * y_length)};
  }

  double get_size() const { return std::sqrt(width * height); }
  bool is_square(double tolerance) const {
    return std::abs(std::log(width / height)) <= tolerance && std::abs(cosine) <= tolerance;
  }

  double width, height;  // in arcminutes
  double cosine;         // of the angle between the pixel's axes
};

class WcsTransform {
 public:
  WcsTransform(const Record& wcs, const std::string& path) : wcs_(wcs), path_(path) {
    const bool has_cd = get_number("CD1_1") || get_number("CD1_2");
    const bool has_pc = get_number("PC1_1") || get_number("PC1_2");
    const double angle = has_pc ? 0 : get_number("CROTA2").value_or(0) * kRadiansPerDegree;
    for (int i = 1; i <= 2; ++i) {
      for (int j = 1; j <= 2; ++j) {
        const double rotation = i == j ? std::cos(angle) : (i - j) * std::sin(angle);
        const double scale = get_number(fmt::format("CDELT{}", has_pc ? i : j)).value_or(1);
        steps_[j - 1][i - 1] =
            has_cd ? get_number(fmt::format("CD{}_{}", i, j)).value_or(0)
                   : scale * get_number(fmt::format("PC{}_{}", i, j)).value_or(rotation);
      }
    }
    // A scale of 1 is FITS's default, which astropy writes for a header that had no WCS.
    const bool is_unit_step = std::abs(std::hypot(steps_[0][0], steps_[0][1]) - 1) < 1e-3;
    has_scale_ = has_cd || !is_unit_step ||
                 (get_number("CDELT1") && (has_pc || !get_wcs_text(wcs, "CUNIT1").empty()));
    if (!has_scale_) return;
    for (PlaneVector& step : steps_) {
      step = {step[0] * get_radians_per_unit(1), step[1] * get_radians_per_unit(2)};
    }
  }

  bool has_scale() const { return has_scale_; }
  PixelShape get_nominal_shape() const { return PixelShape::from_steps(steps_[0], steps_[1]); }

  // At a position in FITS pixel coordinates, from central differences.
  PixelShape measure_shape(double x, double y) const {
    if (!has_latitude(1) && !has_latitude(2)) return get_nominal_shape();
    const auto compute_step = [&](double dx, double dy) {
      const Vector a = compute_direction(x + dx, y + dy);
      const Vector b = compute_direction(x - dx, y - dy);
      return Vector{a[0] - b[0], a[1] - b[1], a[2] - b[2]};
    };
    return PixelShape::from_steps(compute_step(0.5, 0), compute_step(0, 0.5));
  }

 private:
  std::optional<double> get_number(const std::string& keyword) const {
    const std::string text = get_wcs_text(wcs_, keyword);
    const auto number = parse_number<double>(text);
    require(number || text.empty(), "{}: keyword {} is '{}', not a number", path_, keyword, text);
    return number;
  }

  // In radians.
  double get_radians_per_unit(int axis) const {
    std::string unit = get_wcs_text(wcs_, fmt::format("CUNIT{}", axis));
    if (unit.empty()) unit = get_wcs_text(wcs_, "CUNIT1");
    const std::optional<double> radians = parse_angle_unit(unit.empty() ? "deg" : unit);
    require(radians.has_value(), "{}: CUNIT{} is '{}', but deg, arcmin or arcsec is expected",
            path_, axis, unit);
    return radians.value_or(0);
  }

  bool has_latitude(int axis) const {
    const std::string type = get_wcs_text(wcs_, fmt::format("CTYPE{}", axis));
    return equals_ignore_case(type.substr(0, 3), "DEC") ||
           (type.size() > 3 && type.substr(1, 3) == "LAT");
  }

  Vector compute_direction(double x, double y) const {
    constexpr double kMaxUnknownRadius = 5 * kRadiansPerDegree;
    x -= get_number("CRPIX1").value_or(0);
    y -= get_number("CRPIX2").value_or(0);
    const int latitude_axis = has_latitude(1) ? 1 : 2;
    const double longitude = x * steps_[0][2 - latitude_axis] + y * steps_[1][2 - latitude_axis];
    const double latitude = x * steps_[0][latitude_axis - 1] + y * steps_[1][latitude_axis - 1];
    const std::string type = get_wcs_text(wcs_, "CTYPE1");
    if (type.size() < 8) {  // without a projection, longitude and latitude are linear axes
      const double reference = get_number(fmt::format("CRVAL{}", latitude_axis)).value_or(0);
      return SkyFrame(longitude, latitude + reference * get_radians_per_unit(latitude_axis)).radial;
    }
    if (const auto direction = deproject(type.substr(5, 3), longitude, latitude)) return *direction;
    require(std::hypot(longitude, latitude) <= kMaxUnknownRadius,
            "{}: the projection of CTYPE1 = '{}' is supported only within 5 degrees of its "
            "reference point; reproject the map to TAN",
            path_, type);
    return SkyFrame(longitude, latitude).radial;
  }

  const Record& wcs_;
  const std::string& path_;
  std::array<PlaneVector, 2> steps_{};  // along each pixel axis, in radians
  bool has_scale_ = false;
};

}  // namespace

bool is_celestial_wcs(const Record& wcs) { return get_wcs_text(wcs, "CTYPE1").contains('-'); }

std::optional<double> measure_pixel_arcmin(const Record& wcs, Index height, Index width,
                                           const std::string& path) {
  // A TAN map that reaches 15 degrees, or any cutout of it, is within these tolerances.
  constexpr double kCentreTolerance = 0.055;
  constexpr double kCornerTolerance = 0.1;
  const WcsTransform transform(wcs, path);
  if (!transform.has_scale()) return std::nullopt;
  const PixelShape nominal = transform.get_nominal_shape();
  const auto max_x = static_cast<double>(width);
  const auto max_y = static_cast<double>(height);
  const PixelShape centre = transform.measure_shape((1 + max_x) / 2, (1 + max_y) / 2);
  const auto require_shape = [&](bool is_valid, const PixelShape& shape, const char* expected) {
    require(
        is_valid,
        "{}: its WCS gives pixels of {:.4g}' x {:.4g}' on the sky, with axes at {:.3g} degrees, "
        "which are not {}; bin the galaxies with 's3data bin', or reproject a smaller field to "
        "TAN about its centre",
        path, shape.width, shape.height, std::acos(shape.cosine) / kRadiansPerDegree, expected);
  };
  require_shape(centre.is_square(nominal.is_square(0.01) ? kCentreTolerance : 0.01), centre,
                "square");
  const auto has_size = [](const PixelShape& shape, double size, double tolerance) {
    return std::abs(std::log(shape.get_size() / size)) <= tolerance;
  };
  for (const double y : {1.0, max_y}) {
    for (const double x : {1.0, max_x}) {
      const PixelShape corner = transform.measure_shape(x, y);
      require_shape(corner.is_square(kCornerTolerance) &&
                        has_size(corner, centre.get_size(), kCornerTolerance),
                    corner, "the squares that it has at the centre");
    }
  }
  return has_size(centre, nominal.get_size(), kCentreTolerance) ? nominal.get_size()
                                                                : centre.get_size();
}

}  // namespace skytape
