#include "massmap/catalogue/binning.h"

#include <algorithm>

#include "base/error.h"
#include "base/wide_vectors.h"
#include "io/angle_unit.h"
#include "io/system/free_memory.h"
#include "massmap/catalogue/catalogue_check.h"
#include "massmap/catalogue/catalogue_overview.h"
#include "massmap/catalogue/pixel_noise.h"
#include "massmap/maps/shear_check.h"

namespace skytape {
namespace {

using Complex = std::complex<double>;

constexpr const char* kSubfieldHint = "select a subfield with `center` and `size`";

struct Grid {
  std::array<double, 2> centre;  // in degrees
  double pixel_arcmin;
  Index width = 0, height = 0;

  double get_pixel_radians() const { return pixel_arcmin / 60 * kRadiansPerDegree; }
  SkyFrame make_frame() const {
    return {centre[0] * kRadiansPerDegree, centre[1] * kRadiansPerDegree};
  }
  Complex get_extent() const { return {static_cast<double>(width), static_cast<double>(height)}; }
};

Grid choose_grid(const BinOptions& options, const Footprint& footprint, const std::string& path) {
  require((options.centre && options.size) || !footprint.is_too_wide(),
          "{}: the galaxies spread too widely for a flat map, which reaches {} degrees from its "
          "centre; {}",
          path, kMaxFlatRadiusDegrees, kSubfieldHint);
  Grid grid{options.centre ? *options.centre : footprint.compute_centre(), *options.pixel_arcmin};
  if (!options.centre) {
    for (double& angle : grid.centre) angle /= kRadiansPerDegree;
  }
  grid.centre[0] -= 360 * std::floor(grid.centre[0] / 360);
  std::array<double, 2> extent{};
  for (int axis = 0; axis < 2; ++axis) {
    constexpr double kSizeEpsilon = 1e-6;
    extent[axis] = options.size
                       ? static_cast<double>((*options.size)[axis])
                       : std::floor(2 * footprint.compute_half_extent(grid.make_frame())[axis] /
                                        grid.get_pixel_radians() +
                                    kSizeEpsilon) +
                             1;
  }
  const double radius = std::atan(grid.get_pixel_radians() * std::hypot(extent[0], extent[1]) / 2) /
                        kRadiansPerDegree;
  require(radius <= kMaxFlatRadiusDegrees,
          "{}: the map would reach {:.1f} degrees from its centre, but the limit for a flat map is "
          "{}; {}",
          path, radius, kMaxFlatRadiusDegrees, kSubfieldHint);
  grid.width = static_cast<Index>(extent[0]);
  grid.height = static_cast<Index>(extent[1]);
  require_map_size(grid.height, grid.width, path);
  require_memory(48.0 * extent[0] * extent[1], path,
                 fmt::format("a map of {} x {}", grid.width, grid.height));
  return grid;
}

Record make_tangent_wcs(const Grid& grid) {
  using namespace std::string_literals;
  return {{"CTYPE1", "RA---TAN"s},
          {"CTYPE2", "DEC--TAN"s},
          {"CUNIT1", "deg"s},
          {"CUNIT2", "deg"s},
          {"CRVAL1", grid.centre[0]},
          {"CRVAL2", grid.centre[1]},
          {"CRPIX1", static_cast<double>(grid.width + 1) / 2},
          {"CRPIX2", static_cast<double>(grid.height + 1) / 2},
          {"CDELT1", -grid.pixel_arcmin / 60},
          {"CDELT2", grid.pixel_arcmin / 60},
          {"LONPOLE", 180.0},
          {"RADESYS", "ICRS"s}};
}

struct BinningTotals {
  void add(const BinningTotals& other) {
    usable_count += other.usable_count;
    binned_count += other.binned_count;
    outlier_count += other.outlier_count;
    weight += other.weight;
    weighted_square += other.weighted_square;
    shear += other.shear;
    max_weight = std::max(max_weight, other.max_weight);
    max_square = std::max(max_square, other.max_square);
  }

  // Weighted, and per component.
  double compute_dispersion() const {
    return std::sqrt((weighted_square / weight - std::norm(shear / weight)) / 2);
  }

  Index usable_count = 0, binned_count = 0, outlier_count = 0;
  double weight = 0, weighted_square = 0;
  Complex shear;
  double max_weight = 0;  // of the usable galaxies
  double max_square = 0;  // |γ|² of the binned ones
};

// A block of galaxies, column by column, with the position in pixels from the map's corner and the
// shear in the map's frame. A galaxy that is not binned has zero weight.
struct ProjectedGalaxies {
  std::vector<double> x, y, g1, g2, weight;
  std::vector<std::int32_t> pixel;
};

SKYTAPE_WIDE_VECTORS void project_galaxies(const GalaxyBlock galaxies,
                                           const ShearEstimator& estimator, const Grid grid,
                                           double* __restrict x, double* __restrict y,
                                           double* __restrict g1, double* __restrict g2) {
  const double centre_ra = grid.centre[0] * kRadiansPerDegree;
  const Complex centre_dec = phasor(grid.centre[1] * kRadiansPerDegree);
  const double pixels_per_radian = 1 / grid.get_pixel_radians();
  for (Index i = 0; i < galaxies.count; ++i) {
    const Galaxy galaxy = galaxies[i];
    const PlanePoint point(phasor(galaxy.ra - centre_ra), phasor(galaxy.dec), centre_dec);
    const Complex position = point.position * pixels_per_radian + grid.get_extent() / 2.0;
    const Complex shear = multiply_complex(point.shear_rotation, estimator(galaxy));
    x[i] = point.cosine > 0 ? position.real() : -1;
    y[i] = position.imag();
    g1[i] = shear.real();
    g2[i] = shear.imag();
  }
}

BinningTotals assign_pixels(const GalaxyBlock& galaxies, const Grid& grid, const OutlierLimit limit,
                            ProjectedGalaxies& block) {
  auto& [x, y, g1, g2, weight, pixel] = block;
  const Complex extent = grid.get_extent();
  const double max_square = square(limit.max_shear);
  BinningTotals totals{.usable_count = galaxies.count};
  for (Index i = 0; i < galaxies.count; ++i) {
    const double w = galaxies[i].weight;
    const double norm = square(g1[i]) + square(g2[i]);
    totals.max_weight = std::max(totals.max_weight, w);
    const bool is_outside = x[i] < 0 || y[i] < 0 || x[i] >= extent.real() || y[i] >= extent.imag();
    if (is_outside || (norm > max_square && w * norm > limit.typical_weight * max_square)) {
      totals.outlier_count += is_outside ? 0 : 1;
      weight[i] = pixel[i] = 0;
      continue;
    }
    ++totals.binned_count;
    totals.weight += w;
    totals.weighted_square += w * norm;
    totals.shear += w * Complex(g1[i], g2[i]);
    totals.max_square = std::max(totals.max_square, norm);
    weight[i] = w;
    pixel[i] =
        static_cast<std::int32_t>(static_cast<Index>(y[i]) * grid.width + static_cast<Index>(x[i]));
  }
  return totals;
}

void scatter_galaxies(const ProjectedGalaxies& block, double weight_scale, ShearSums& sums) {
  constexpr std::size_t kPrefetchDistance =
      48;  // an unsorted catalogue misses the cache for every galaxy
  const auto& [x, y, g1, g2, weight, pixel] = block;
  for (std::size_t i = 0; i < pixel.size(); ++i) {
    sums.prefetch(pixel[std::min(i + kPrefetchDistance, pixel.size() - 1)]);
    if (weight[i] > 0) sums.add_galaxy(pixel[i], weight_scale * weight[i], {g1[i], g2[i]});
  }
}

struct PixelSums {
  ShearSums pixels;
  BinningTotals totals;
  Index undefined_row_count = 0;
};

// One pass over the catalogue, which also fills `sample` if there is one.
PixelSums accumulate_pixels(Catalogue& catalogue, const ShearEstimator& estimator, const Grid& grid,
                            OutlierLimit limit, GalaxySample* sample) {
  PixelSums sums{ShearSums(grid.width * grid.height)};
  double weight_scale = 0;
  sums.undefined_row_count = catalogue.for_each_block([&](const GalaxyBlock& galaxies) -> Merge {
    thread_local ProjectedGalaxies
        projected;  // a thread runs its merge before it takes another block
    auto& [x, y, g1, g2, weight, pixel] = projected;
    for (auto* column : {&x, &y, &g1, &g2, &weight}) column->resize(galaxies.count);
    pixel.resize(galaxies.count);
    project_galaxies(galaxies, estimator, grid, x.data(), y.data(), g1.data(), g2.data());
    return [&, totals = assign_pixels(galaxies, grid, limit, projected), &block = projected,
            candidates = sample != nullptr ? sample->select_candidates(galaxies, estimator)
                                           : std::vector<SampledGalaxy>()] {
      // Weights are squared, so they are scaled to about 1 by the first block's maximum.
      if (weight_scale == 0 && totals.weight > 0) {
        weight_scale = std::ldexp(1, -std::ilogb(totals.max_weight));
      }
      scatter_galaxies(block, weight_scale, sums.pixels);
      sums.totals.add(totals);
      if (sample != nullptr) sample->add_candidates(candidates);
    };
  });
  return sums;
}

ShearMaps compute_mean_shear(const ShearSums& sums, const Grid& grid, Cube sigma,
                             const std::string& source) {
  const auto make_zeros = [&] { return Cube::zeros(1, grid.height, grid.width); };
  ShearMaps shear{source,
                  make_zeros(),
                  make_zeros(),
                  std::move(sigma),
                  {grid.pixel_arcmin, make_tangent_wcs(grid)}};
  for (Index i = 0; i < sums.size(); ++i) {
    const ShearSum sum = sums[i];
    if (sum.weight == 0) continue;
    shear.g1.values[i] = static_cast<float>(sum.shear.real() / sum.weight);
    shear.g2.values[i] = static_cast<float>(sum.shear.imag() / sum.weight);
  }
  return shear;
}

}  // namespace

BinnedCatalogue bin_catalogue(const TableInput& input, const BinOptions& options,
                              const Progress& progress) {
  const std::string& path = input.name;
  Catalogue catalogue(input, options.catalogue, progress);
  require(options.pixel_arcmin.has_value(), "{}: a catalogue needs `pixel_arcmin`", path);
  require_pixel_size(*options.pixel_arcmin, "`pixel_arcmin`");
  if (options.size) require_map_size((*options.size)[1], (*options.size)[0], "`size`");
  const double declination = options.centre ? (*options.centre)[1] : 0;
  require(std::abs(declination) <= 90, "`center` has a declination of {} degrees", declination);

  const bool is_single_pass = options.centre && options.size && !catalogue.columns().needs_means();
  const CatalogueOverview overview =
      is_single_pass ? CatalogueOverview() : compute_overview(catalogue, true);
  const Grid grid = choose_grid(options, overview.footprint, path);
  const ShearEstimator estimator = catalogue.make_estimator(overview.sums);

  GalaxySample sample;
  PixelSums sums = accumulate_pixels(catalogue, estimator, grid, {}, &sample);
  const BinningTotals& totals = sums.totals;
  check_angle_units(catalogue, sample, totals.usable_count);
  check_weights(catalogue, sample, totals.max_weight);
  if (const OutlierLimit limit = compute_outlier_limit(sample);
      totals.max_square > square(limit.max_shear)) {
    sums = PixelSums();  // releases the pixels
    sums = accumulate_pixels(catalogue, estimator, grid, limit, nullptr);
  }
  require(totals.binned_count > 0, "{}: none of its {} usable galaxies falls in the map", path,
          totals.usable_count);
  const double dispersion = totals.compute_dispersion();
  require(dispersion > 1e-7, "{}: the ellipticities have no scatter to estimate the noise from",
          path);

  PixelNoise noise = estimate_pixel_noise(sums.pixels, grid.height, grid.width, dispersion,
                                          std::sqrt(totals.max_square), sample);
  const auto binned_count = static_cast<double>(totals.binned_count);
  const auto observed_count = static_cast<double>(
      std::ranges::count_if(noise.sigma.values, [](float sigma) { return sigma > 0; }));
  check_repeated_galaxies(catalogue, sample, noise.shape_noise,
                          binned_count / (observed_count * square(grid.pixel_arcmin)));
  ShearMaps shear = compute_mean_shear(sums.pixels, grid, std::move(noise.sigma), path);
  shear.placeholder_count = mask_placeholder_noise(shear);
  check_shear_outliers(shear);

  const Complex arcmin = grid.get_extent() * grid.pixel_arcmin;
  const Index outside_count = totals.usable_count - totals.binned_count - totals.outlier_count;
  return {std::move(shear),
          catalogue.columns().details + estimator.details +
              Record{{"galaxies", totals.binned_count},
                     {"rows_dropped", sums.undefined_row_count + totals.outlier_count},
                     {"outliers_dropped", totals.outlier_count},
                     {"galaxies_outside", outside_count},
                     {"galaxies_per_square_arcmin", binned_count / (arcmin.real() * arcmin.imag())},
                     {"shape_noise", dispersion},
                     {"noise_regions", noise.region_count},
                     {"noise_depends_on_weight", noise.depends_on_weight},
                     {"center_ra", grid.centre[0]},
                     {"center_dec", grid.centre[1]},
                     {"width_degrees", arcmin.real() / 60},
                     {"height_degrees", arcmin.imag() / 60}},
          std::array{catalogue.columns().flip_e1, catalogue.columns().flip_e2}};
}

}  // namespace skytape
