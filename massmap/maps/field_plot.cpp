#include "massmap/maps/field_plot.h"

#include <cmath>

#include "base/text.h"

namespace skytape {

Axis make_field_axis(const char* name, Index pixel_count, double pixel_arcmin) {
  const auto length = static_cast<double>(pixel_count);
  if (pixel_arcmin == 0) return {fmt::format("{} (pixels)", name), 0, length};
  return {fmt::format("{} (arcmin)", name), -length * pixel_arcmin / 2, length * pixel_arcmin / 2};
}

MapPlot plot_field(std::string title, std::string quantity, const Cube& maps,
                   const Geometry& geometry, const Cube* sigma) {
  const auto get_number = [&](const char* keyword) {
    const auto card = std::ranges::find(geometry.wcs, keyword, &Record::value_type::first);
    return card == geometry.wcs.end()
               ? NAN
               : parse_number<double>(to_exact_string(card->second)).value_or(NAN);
  };
  // In a binned catalogue, the WCS's reference point is the field's centre.
  if (2 * get_number("CRPIX1") == static_cast<double>(maps.width + 1) &&
      2 * get_number("CRPIX2") == static_cast<double>(maps.height + 1)) {
    title += fmt::format(" about {:.3f}°, {:+.3f}°", get_number("CRVAL1"), get_number("CRVAL2"));
  }
  Cube first{1, maps.height, maps.width, {maps.get_map(0).begin(), maps.get_map(0).end()}};
  for (Index i = 0; sigma != nullptr && i < first.pixel_count(); ++i) {
    if (sigma->values[i] == 0) first.values[i] = NAN;
  }
  return {std::move(title), std::move(quantity), first,
          make_field_axis("x", maps.width, geometry.pixel_arcmin),
          make_field_axis("y", maps.height, geometry.pixel_arcmin)};
}

}  // namespace skytape
