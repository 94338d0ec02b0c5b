#include "massmap/maps/geometry.h"

#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "io/angle_unit.h"
#include "io/fits/fits_reader.h"
#include "massmap/maps/pixel_shape.h"

namespace skytape {
namespace {

constexpr double kRadiansPerArcmin = kRadiansPerDegree / 60;

// Parses the first angle unit in a comment, as in "unit: arc-seconds;" or ["/pixel].
double parse_arcmin_per_unit(const std::string& comment) {
  std::string previous_word;
  for (const std::string_view token : split(comment, " []()/,.:;=-_")) {
    const std::string word(token);
    auto radians = word.size() > 2 ? parse_angle_unit(word) : std::nullopt;
    if (!radians && equals_ignore_case(previous_word, "arc")) {
      radians = parse_angle_unit(previous_word + word);
    }
    if (word == "\"") radians = parse_angle_unit("arcsec");
    if (radians) return *radians / kRadiansPerArcmin;
    previous_word = word;
  }
  return 1;
}

// PIXSCALE is in arcminutes, unless its comment or a WCS shows otherwise.
Geometry make_geometry(const Record& wcs, std::optional<double> scale, double arcmin_per_unit,
                       Index height, Index width, const std::string& source) {
  const auto measure_wcs = [&] { return measure_pixel_arcmin(wcs, height, width, source); };
  std::optional<double> arcmin = scale ? *scale * arcmin_per_unit : measure_wcs();
  if (scale) {
    const double measured = is_celestial_wcs(wcs) ? measure_wcs().value_or(*arcmin) : *arcmin;
    const auto matches = [&](double size) { return std::abs(size - measured) <= 0.01 * measured; };
    require(matches(*arcmin) || matches(*scale / 60) || matches(*scale * 60),
            "{}: PIXSCALE gives pixels of {:.4g}', but its WCS has {:.4g}'", source, *arcmin,
            measured);
    if (!matches(*arcmin)) arcmin = measured;
  }
  if (arcmin) require_pixel_size(*arcmin, source + ": the pixel size");
  return {arcmin.value_or(0), wcs};
}

}  // namespace

void require_pixel_size(double arcmin, const std::string& label) {
  require(arcmin >= 1e-3 && arcmin <= 120, "{} must be from 0.001 to 120 arcminutes, not {}", label,
          arcmin);
}

Geometry read_geometry(const FitsReader& file) {
  std::vector<Index> axes = file.hdu().axes;
  axes.resize(2, 1);
  return make_geometry(file.read_wcs(), file.read_number("PIXSCALE"),
                       parse_arcmin_per_unit(file.read_comment("PIXSCALE")), axes[1], axes[0],
                       file.path());
}

Geometry complete_geometry(Geometry requested, Index height, Index width,
                           const std::string& source) {
  const auto scale =
      requested.pixel_arcmin != 0 ? std::optional(requested.pixel_arcmin) : std::nullopt;
  return make_geometry(select_wcs_keywords(std::move(requested.wcs)), scale, 1, height, width,
                       source);
}

Geometry resolve_geometry(Geometry geometry, std::optional<double> requested,
                          const std::string& source) {
  double& arcmin = geometry.pixel_arcmin;
  require(arcmin > 0 || requested,
          "{}: states no pixel size (PIXSCALE or a WCS); pass `pixel_arcmin`", source);
  if (!requested) return geometry;
  require_pixel_size(*requested, "`pixel_arcmin`");
  if (arcmin == 0) arcmin = *requested;
  require(std::abs(*requested - arcmin) <= 0.01 * arcmin,
          "{}: has pixels of {:.4g}', but {:.4g}' is needed here", source, arcmin, *requested);
  return geometry;
}

Record make_geometry_keywords(const Geometry& geometry) {
  if (geometry.pixel_arcmin == 0) return geometry.wcs;
  return Record{{"PIXSCALE", geometry.pixel_arcmin}} + geometry.wcs;
}

}  // namespace skytape
