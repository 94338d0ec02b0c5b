#include "massmap/catalogue/catalogue_overview.h"

#include "base/error.h"
#include "base/range.h"
#include "base/uninitialised_vector.h"
#include "base/wide_vectors.h"

namespace skytape {
namespace {

// Ranges of RA and Dec inside the spherical quadrilateral of the four most diagonal galaxies of a
// sample. They are empty if RA wraps.
std::array<Range, 2> find_interior_box(const GalaxyBlock& galaxies) {
  constexpr Index kStride = 4;
  const std::complex<double> first(galaxies[0].ra, galaxies[0].dec);
  auto [north_east, north_west, south_west, south_east] = std::array{first, first, first, first};
  const auto sum = [](std::complex<double> point) { return point.real() + point.imag(); };
  const auto difference = [](std::complex<double> point) { return point.real() - point.imag(); };
  for (Index i = 0; i < galaxies.count; i += kStride) {
    const std::complex<double> point(galaxies[i].ra, galaxies[i].dec);
    if (sum(point) > sum(north_east)) north_east = point;
    if (sum(point) < sum(south_west)) south_west = point;
    if (difference(point) > difference(south_east)) south_east = point;
    if (difference(point) < difference(north_west)) north_west = point;
  }
  Range ra_range;
  for (const auto corner : {north_east, north_west, south_west, south_east}) {
    ra_range.add(corner.real());
  }
  if (ra_range.length() > 1) return {};
  // The most poleward Dec on the great circle between two points of one parallel.
  const auto compute_extreme_dec = [&](double dec) {
    return std::atan(std::tan(dec) / std::cos(ra_range.length() / 2));
  };
  const double south = std::max(south_west.imag(), south_east.imag());
  const double north = std::min(north_west.imag(), north_east.imag());
  return {
      {{std::max(north_west.real(), south_west.real()),
        std::min(north_east.real(), south_east.real())},
       {std::max(south, compute_extreme_dec(south)), std::min(north, compute_extreme_dec(north))}}};
}

// The directions of the galaxies that may lie on the convex hull, to save trigonometry on the rest.
SKYTAPE_WIDE_VECTORS void find_outer_directions(const GalaxyBlock galaxies,
                                                std::vector<Vector>& directions) {
  directions.clear();
  if (galaxies.count == 0) return;
  const auto [ra, dec] = find_interior_box(galaxies);
  // Without branches, which a catalogue in random order would mispredict.
  UninitialisedVector<double> margins(galaxies.count);
  for (Index i = 0; i < galaxies.count; ++i) {
    const Galaxy g = galaxies[i];
    margins[i] = std::min(std::min(g.ra - ra.low, ra.high - g.ra),
                          std::min(g.dec - dec.low, dec.high - g.dec));
  }
  UninitialisedVector<Index> outer_indices(galaxies.count);
  Index outer_count = 0;
  for (Index i = 0; i < galaxies.count; ++i) {
    outer_indices[outer_count] = i;
    outer_count += margins[i] <= 0 ? 1 : 0;
  }
  directions.resize(outer_count);
  for (Index i = 0; i < outer_count; ++i) {
    directions[i] = {galaxies[outer_indices[i]].ra, galaxies[outer_indices[i]].dec, 0};
  }
  for (Vector& direction : directions) {
    const SkyFrame frame(direction[0], direction[1]);
    for (int axis = 0; axis < 3; ++axis) direction[axis] = frame.radial[axis];
  }
}

}  // namespace

CatalogueOverview compute_overview(Catalogue& catalogue, bool will_reread) {
  CatalogueOverview overview;
  const bool needs_means = catalogue.columns().needs_means();
  const auto on_block = [&](const GalaxyBlock& galaxies) -> Merge {
    thread_local std::vector<Vector> directions;  // avoids page faults in every block
    find_outer_directions(galaxies, directions);
    const CorrectionSums sums =
        needs_means ? CorrectionSums::from_galaxies(galaxies) : CorrectionSums();
    return [&overview, sums, count = galaxies.count, footprint = Footprint(directions)] {
      overview.galaxy_count += count;
      overview.footprint.add(footprint);
      overview.sums.add(sums);
    };
  };
  overview.dropped_row_count = catalogue.for_each_block(on_block, will_reread);
  require(overview.galaxy_count > 0,
          "{}: has no usable galaxies, and {} rows with an undefined value or zero weight",
          catalogue.path(), overview.dropped_row_count);
  return overview;
}

}  // namespace skytape
