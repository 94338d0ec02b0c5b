#include "massmap/catalogue/catalogue_extent.h"

#include <cmath>

#include "base/error.h"
#include "io/angle_unit.h"

namespace skytape {
namespace {

// Wraps RA into [start, start + 360).
double wrap_ra_degrees(const Galaxy& galaxy, double start) {
  const double degrees = galaxy.ra / kRadiansPerDegree;
  return degrees - 360 * std::floor((degrees - start) / 360);
}

}  // namespace

double CatalogueExtent::compute_area() const {
  const double sine_range =
      std::sin(dec.high * kRadiansPerDegree) - std::sin(dec.low * kRadiansPerDegree);
  return 3600 * ra.length() * sine_range / kRadiansPerDegree;
}

CatalogueExtent compute_extent(Catalogue& catalogue, bool will_reread) {
  CatalogueExtent extent;
  Range signed_ra;
  const auto on_block = [&](const GalaxyBlock& galaxies) -> Merge {
    return [&, galaxies] {
      extent.galaxy_count += galaxies.count;
      for (Index i = 0; i < galaxies.count; ++i) {
        const Galaxy galaxy = galaxies[i];
        extent.ra.add(wrap_ra_degrees(galaxy, 0));
        signed_ra.add(wrap_ra_degrees(galaxy, -180));
        extent.dec.add(galaxy.dec / kRadiansPerDegree);
      }
    };
  };
  extent.dropped_row_count = catalogue.for_each_block(on_block, will_reread);
  require(extent.galaxy_count > 0, "{}: has no usable galaxies", catalogue.path());
  if (signed_ra.length() < extent.ra.length() - 1) extent.ra = signed_ra;
  return extent;
}

Cube compute_galaxy_density(Catalogue& catalogue, const CatalogueExtent& extent) {
  constexpr double kGalaxiesPerCell = 30;
  require(extent.compute_area() > 0, "{}: its galaxies cover no area to draw", catalogue.path());
  const double cell_count = static_cast<double>(extent.galaxy_count) / kGalaxiesPerCell;
  const double aspect = extent.ra.length() * std::cos(extent.dec.midpoint() * kRadiansPerDegree) /
                        extent.dec.length();
  const double max_size =
      std::clamp(std::sqrt(cell_count * std::max(aspect, 1 / aspect)), 4.0, 640.0);
  const double width = std::ceil(max_size * std::min(aspect, 1.0));
  const double height = std::ceil(max_size / std::max(aspect, 1.0));
  Cube density = Cube::zeros(1, static_cast<Index>(height), static_cast<Index>(width));
  std::vector<double> counts(density.pixel_count());
  const auto get_cell_index = [](double fraction, double count) {
    return static_cast<Index>(std::clamp(fraction * count, 0.0, count - 1));
  };
  catalogue.for_each_block([&](const GalaxyBlock& galaxies) -> Merge {
    return [&, galaxies] {
      for (Index i = 0; i < galaxies.count; ++i) {
        const Galaxy galaxy = galaxies[i];
        const double west = extent.ra.high - wrap_ra_degrees(galaxy, extent.ra.midpoint() - 180);
        const double north = galaxy.dec / kRadiansPerDegree - extent.dec.low;
        ++counts[get_cell_index(north / extent.dec.length(), height) * density.width +
                 get_cell_index(west / extent.ra.length(), width)];
      }
    };
  });
  for (Index y = 0; y < density.height; ++y) {
    const double low = extent.dec.low + extent.dec.length() * static_cast<double>(y) / height;
    const CatalogueExtent row{.ra = extent.ra, .dec = {low, low + extent.dec.length() / height}};
    const double area = row.compute_area() / width;
    for (Index i = y * density.width; i < (y + 1) * density.width; ++i) {
      density.values[i] = counts[i] == 0 ? NAN : static_cast<float>(counts[i] / area);
    }
  }
  return density;
}

}  // namespace skytape
