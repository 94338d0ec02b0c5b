#include "mapmaking/scan/pixel_geometry.h"

#include <healpix_base.h>

#include <cmath>
#include <limits>

#include "base/range.h"
#include "ops/solvers/normal_equations.h"

namespace skytape {
namespace {

Healpix_Base make_healpix(const Scan& scan) {
  return {static_cast<int>(scan.grid.nside), RING, SET_NSIDE};
}

// The map of all ranks' `own` values, in RING order, with NaN in unobserved pixels.
UninitialisedVector<float> gather_map(const Scan& scan, const SharedSpan<float>& local) {
  UninitialisedVector<float> map(scan.grid.pixel_count());
  std::ranges::fill(map, std::numeric_limits<float>::quiet_NaN());
  for (Index p = 0; p < scan.pixel_count(); ++p) map[scan.pixel[p]] = local[p];
  if (scan.ranks.size() == 1) return map;
  for (MessageBuffer& message :
       scan.ranks.all_gather(MessageBuffer::from_arrays(scan.pixel, local))) {
    UninitialisedVector<std::int32_t> pixels;
    UninitialisedVector<float> values;
    message.unpack(pixels, values);
    for (std::size_t k = 0; k < pixels.size(); ++k) map[pixels[k]] = values[k];
  }
  return map;
}

// Fits a quadratic through the pixel to its observed neighbours, or a plane if some are missing.
// Near neighbours get the largest weights, since higher derivatives bias them least.
LocalSky fit_local_sky(const Healpix_Base& healpix, const UninitialisedVector<float>& map,
                       const UninitialisedVector<Vector3>& centres, int pixel) {
  constexpr Index kTermCount = 5;
  const Vector3 centre = centres[pixel];
  const float radius = std::sqrt(square(centre.x) + square(centre.y));
  LocalSky sky{centre.x / radius, centre.y / radius, radius, centre.z};
  fix_arr<int, 8> neighbours;
  healpix.neighbors(pixel, neighbours);
  std::array<int, 8> observed{};
  Index count = 0;
  for (int k = 0; k < 8; ++k) {
    if (neighbours[k] >= 0 && !std::isnan(map[neighbours[k]])) observed[count++] = neighbours[k];
  }
  if (count == 0) return sky;

  std::array<double, kTermCount * kTermCount> matrix{};
  std::array<double, kTermCount> solution{};
  std::array<double, kTermCount> norms{};
  Range range;
  double sum = 0;
  for (const int neighbour : std::span(observed).first(count)) {
    const double x = centres[neighbour].dot(sky.get_east());
    const double y = centres[neighbour].dot(sky.get_north());
    const double difference = static_cast<double>(map[neighbour]) - map[pixel];
    const double weight = 1 / square(square(x * x + y * y));
    const double order = count >= 7 ? 1 : 0;
    const std::array basis{x, y, order * x * x, order * x * y, order * y * y};
    for (Index a = 0; a < kTermCount; ++a) {
      for (Index b = 0; b < kTermCount; ++b) {
        matrix[a * kTermCount + b] += weight * basis[a] * basis[b];
      }
      solution[a] += weight * basis[a] * difference;
    }
    range.add(difference);
    sum += difference;
  }
  sky.contrast_bin = get_contrast_bin(range.length());
  sky.is_above_neighbours = sum < 0;
  if (count < 3) return sky;  // they may be collinear
  for (Index a = 0; a < kTermCount; ++a) norms[a] = matrix[a * kTermCount + a];
  solve_normal_equations(kTermCount, matrix.data(), solution.data(), norms.data());
  for (Index a = 0; float* term : {&sky.slope_x, &sky.slope_y, &sky.curvature_xx, &sky.curvature_xy,
                                   &sky.curvature_yy}) {
    *term = static_cast<float>(solution[a++]);
  }
  return sky;
}

Vector3 get_centre(const Healpix_Base& healpix, int pixel) {
  const vec3_t<float> centre(healpix.pix2vec(pixel));
  return {centre.x, centre.y, centre.z};
}

}  // namespace

SharedSpan<LocalSky> compute_local_sky(const Scan& scan, const LazySignal& correction) {
  const Healpix_Base healpix = make_healpix(scan);
  const UninitialisedVector<float> map =
      gather_map(scan, scan.compute_cleaned_map(correction).values.to_host(*scan.context));
  UninitialisedVector<Vector3> centres(map.size());
#pragma omp parallel for schedule(static)
  for (int pixel = 0; pixel < healpix.Npix(); ++pixel) {
    if (!std::isnan(map[pixel])) centres[pixel] = get_centre(healpix, pixel);
  }
  UninitialisedVector<LocalSky> sky(scan.pixel_count());
  const SharedSpan<float> laplacian = UninitialisedVector<float>(scan.pixel_count());
#pragma omp parallel for schedule(static)
  for (Index p = 0; p < scan.pixel_count(); ++p) {
    sky[p] = fit_local_sky(healpix, map, centres, scan.pixel[p]);
    laplacian[p] = 2 * (sky[p].curvature_xx + sky[p].curvature_yy);
  }
  // At the pixel size h, a central difference adds h²/6 times the third derivative to a slope, and
  // the pixel mean h²/24. That error is coherent between rings, so it would pass for side lobes.
  const auto bias = static_cast<float>((1.0 / 6 + 1.0 / 24) * 2 * kTurn / healpix.Npix());
  const UninitialisedVector<float> laplacian_map = gather_map(scan, laplacian);
#pragma omp parallel for schedule(static)
  for (Index p = 0; p < scan.pixel_count(); ++p) {
    const LocalSky third = fit_local_sky(healpix, laplacian_map, centres, scan.pixel[p]);
    sky[p].slope_x -= bias * third.slope_x;
    sky[p].slope_y -= bias * third.slope_y;
  }
  return upload(*scan.context, std::move(sky));
}

Interpolation make_contrast_interpolation(const PixelChunk& chunk,
                                          const SharedSpan<LocalSky>& sky) {
  const auto bins = allocate_reusable<std::int32_t>(chunk.context, chunk.size());
  reduce_segments(chunk.context, chunk.pixels,
                  GetContrastBins{sky.data() + chunk.first_pixel, bins.data()});
  return {chunk.context, kContrastBinCount, bins};
}

// Iteratively reweighted least squares, with Cauchy weights whose scale is the geometric mean of
// the absolute residuals.
SharedSpan<float> fit_dipole(const Scan& scan, const SharedSpan<float>& map) {
  constexpr int kIterationCount = 12;
  constexpr Index kMaxSampleSize = 100'000;
  const SharedSpan<float> values = map.to_host(*scan.context);
  const Healpix_Base healpix = make_healpix(scan);
  UninitialisedVector<Vector3> centres(scan.pixel_count());
#pragma omp parallel for schedule(static)
  for (Index p = 0; p < scan.pixel_count(); ++p) centres[p] = get_centre(healpix, scan.pixel[p]);
  const Index stride = ceil_div(scan.total.pixel_count, kMaxSampleSize);
  std::vector<double> coefficients(4);  // the dipole's x, y and z, and the monopole
  const auto evaluate_dipole = [&](Index p) {
    return coefficients[0] * centres[p].x + coefficients[1] * centres[p].y +
           coefficients[2] * centres[p].z;
  };
  double scale = std::numeric_limits<double>::infinity();
  for (int iteration = 0; iteration < kIterationCount; ++iteration) {
    std::vector<double> sums(4 * 4 + 4 + 2);
    for (Index p = 0; p < scan.pixel_count(); ++p) {
      if (scan.pixel[p] % stride != 0) continue;
      const std::array<double, 4> basis{centres[p].x, centres[p].y, centres[p].z, 1};
      const double residual = values[p] - evaluate_dipole(p) - coefficients[3];
      const double weight = 1 / (1 + square(residual / scale));
      for (int a = 0; a < 4; ++a) {
        for (int b = 0; b < 4; ++b) sums[4 * a + b] += weight * basis[a] * basis[b];
        sums[16 + a] += weight * basis[a] * residual;
      }
      sums[20] += std::log(std::abs(residual) + 1e-30);
      sums[21] += 1;
    }
    scan.ranks.all_reduce_sum(sums);
    const std::array norms{sums[15], sums[15], sums[15], sums[15]};
    solve_normal_equations(4, sums.data(), &sums[16], norms.data());
    for (int a = 0; a < 4; ++a) coefficients[a] += sums[16 + a];
    scale = 4 * std::exp(sums[20] / std::max(sums[21], 1.0));
  }
  UninitialisedVector<float> dipole(scan.pixel_count());
  for (Index p = 0; p < scan.pixel_count(); ++p) dipole[p] = static_cast<float>(evaluate_dipole(p));
  return upload(*scan.context, std::move(dipole));
}

}  // namespace skytape
