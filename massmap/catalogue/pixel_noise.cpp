#include "massmap/catalogue/pixel_noise.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "massmap/catalogue/noise_regions.h"

namespace skytape {
namespace {

// The variance of Σ w² |γ|², relative to that for equal weights and Gaussian noise.
double estimate_overdispersion(const GalaxySample& sample) {
  const std::vector<SampledGalaxy>& galaxies = sample.get_galaxies();
  if (galaxies.empty()) return 1;
  const double weight_unit = std::ranges::max(galaxies, {}, &SampledGalaxy::weight).weight;
  ShearSum sum;
  double fourth_moment = 0;
  for (const SampledGalaxy& galaxy : galaxies) {
    const double weight = galaxy.weight / weight_unit;
    const double term = std::norm(weight * galaxy.shear);
    sum.add({0, weight, square(weight), term});
    fourth_moment += square(term);
  }
  return std::fmax(1,
                   sum.count_effective_galaxies() * fourth_moment / square(sum.shear_squared) - 1);
}

double compute_log_weight(const ShearSum& pixel) {
  return std::log(static_cast<float>(pixel.weight_squared / pixel.weight));
}

// A broken power law: log σ² = slope · x + slope_change · |x|, where x = log w - pivot.
struct WeightModel {
  double pivot = 0, slope = 0, slope_change = 0;

  bool is_constant() const { return slope == 0 && slope_change == 0; }
  double compute_variance_factor(double log_weight) const {
    return std::exp(static_cast<float>(slope * (log_weight - pivot) +
                                       slope_change * std::abs(log_weight - pivot)));
  }
};

struct PixelScatter {
  double log_weight, variance, galaxy_count;
};
using PixelGroup = std::vector<PixelScatter>;

// Groups of neighbouring observed pixels, from evenly spaced rows of a large map.
std::vector<PixelGroup> sample_pixel_groups(const ShearSums& pixels, Index width) {
  constexpr std::size_t kGroupSize = 8;
  constexpr Index kMaxPixelCount = 1 << 15;
  Index observed_count = 0;
  for (Index i = 0; i < pixels.size(); ++i) observed_count += pixels.is_observed(i) ? 1 : 0;
  const Index row_step = std::max<Index>(1, observed_count / kMaxPixelCount);
  std::vector<PixelGroup> groups;
  for (Index first = 0; first < std::ssize(pixels); first += row_step * width) {
    bool starts_row = true;
    for (Index i = first; i < first + width; ++i) {
      const ShearSum pixel = pixels[i];
      if (pixel.shear_squared == 0 || pixel.weight_squared == 0) continue;
      if (std::exchange(starts_row, false) || groups.back().size() == kGroupSize) {
        groups.emplace_back().reserve(kGroupSize);
      }
      groups.back().push_back({compute_log_weight(pixel),
                               pixel.shear_squared / pixel.weight_squared,
                               pixel.count_effective_galaxies()});
    }
  }
  return groups;
}

// A Gamma regression by Fisher scoring. Each group has a free scale, so that the depth is not
// attributed to the weights. Returns a constant model unless the dependence is significant.
WeightModel fit_weight_model(const std::vector<PixelGroup>& groups, double overdispersion) {
  constexpr int kIterationCount = 8;
  constexpr double kMinChiSquare = 14;   // p = 0.001 for two parameters
  constexpr double kPriorPrecision = 4;  // two distinct weights cannot constrain slope_change
  WeightModel model;
  double total_count = 0;
  for (const PixelScatter& pixel : groups | std::views::join) {
    total_count += pixel.galaxy_count;
    model.pivot += pixel.galaxy_count / total_count * (pixel.log_weight - model.pivot);
  }
  for (int iteration = 0; iteration < kIterationCount; ++iteration) {
    // The score and the information matrix of (slope, slope_change).
    std::array score{0.0, -kPriorPrecision * overdispersion * model.slope_change};
    double xx = overdispersion;
    double xa = 0;
    double aa = kPriorPrecision * overdispersion;
    for (const PixelGroup& group : groups) {
      std::array<double, 3> expected{};  // the moments 1, x and |x|
      std::array<double, 3> observed{};
      for (const auto& [log_weight, variance, count] : group) {
        const double x = log_weight - model.pivot;
        const double ratio = variance / model.compute_variance_factor(log_weight);
        for (int i = 0; const double feature : {1.0, x, std::abs(x)}) {
          expected[i] += count * feature;
          observed[i++] += count * ratio * feature;
        }
        xx += count * x * x;
        xa += count * x * std::abs(x);
        aa += count * x * x;
      }
      for (const int i : {1, 2}) {
        score[i - 1] += observed[i] / observed[0] * expected[0] - expected[i];
      }
      xx -= square(expected[1]) / expected[0];
      xa -= expected[1] * expected[2] / expected[0];
      aa -= square(expected[2]) / expected[0];
    }
    const double determinant = xx * aa - square(xa);
    const double slope_step = (aa * score[0] - xa * score[1]) / determinant;
    const double change_step = (xx * score[1] - xa * score[0]) / determinant;
    const double chi_square = (slope_step * score[0] + change_step * score[1]) / overdispersion;
    if (!(chi_square > (iteration == 0 ? kMinChiSquare : 0.5))) break;
    model.slope += std::clamp(slope_step, -1.0, 1.0);
    model.slope_change += std::clamp(change_step, -0.5, 0.5);
  }
  return model;
}

// Square cells of pixels, with enough galaxies each to separate their scatter from their mean
// shear.
Index choose_cell_size(const ShearSums& pixels) {
  constexpr double kGalaxiesPerCell = 6;
  double galaxy_count = 0;
  for (Index i = 0; i < pixels.size(); ++i) {
    if (pixels.is_observed(i)) galaxy_count += pixels[i].count_effective_galaxies();
  }
  return std::lround(std::ceil(std::sqrt(kGalaxiesPerCell * static_cast<double>(pixels.size()) /
                                         std::max(1.0, galaxy_count))));
}

// With V = Σ w² σ² and a constant shear g, Σ w² |γ|² has the mean 2V + |g|² Σw², and |Σ w γ|² has
// 2V + |g|² (Σw)². Eliminating g estimates V, which is compared with the model's.
VarianceSum compare_with_model(const ShearSum& cell, double model_variance) {
  if (model_variance == 0) return {};
  const double count = cell.count_effective_galaxies();
  return {count - 1, (count * cell.shear_squared - std::norm(cell.shear)) / (2 * model_variance)};
}

}  // namespace

PixelNoise estimate_pixel_noise(const ShearSums& pixels, Index height, Index width,
                                double dispersion, double max_shear, const GalaxySample& sample) {
  constexpr double kMinGalaxyCount = 50;
  constexpr double kMinRatio = 1e-6;  // below it, galaxies of a cell have one shear
  const double overdispersion = estimate_overdispersion(sample);
  const WeightModel model = fit_weight_model(sample_pixel_groups(pixels, width), overdispersion);
  PixelNoise noise{.sigma = Cube::zeros(1, height, width),
                   .shape_noise = dispersion,
                   .depends_on_weight = !model.is_constant()};

  const Index cell_size = choose_cell_size(pixels);
  const Index cell_height = ceil_div(height, cell_size);
  const Index cell_width = ceil_div(width, cell_size);
  // Until the regions are known, sigma holds each pixel's variance factor.
  std::vector<float>& sigma = noise.sigma.values;
  const auto for_each_pixel = [&](const CellBox& box, const auto& visit) {
    for (Index y = box.first[1] * cell_size; y < std::min(height, box.last[1] * cell_size); ++y) {
      for (Index x = box.first[0] * cell_size; x < std::min(width, box.last[0] * cell_size); ++x) {
        if (pixels.is_observed(y * width + x)) {
          visit(pixels[y * width + x], sigma[y * width + x]);
        }
      }
    }
  };
  std::vector<VarianceSum> cells(cell_height * cell_width);
  VarianceSum total;
  for (Index y = 0; y < cell_height; ++y) {
    for (Index x = 0; x < cell_width; ++x) {
      ShearSum cell;
      double model_variance = 0;
      for_each_pixel({{x, y}, {x + 1, y + 1}}, [&](const ShearSum& pixel, float& factor) {
        factor = model.is_constant()
                     ? 1
                     : static_cast<float>(
                           std::min(square(max_shear / dispersion),
                                    model.compute_variance_factor(compute_log_weight(pixel))));
        cell.add(pixel);
        model_variance += factor * square(dispersion) * pixel.weight_squared;
      });
      const VarianceSum sum = compare_with_model(cell, model_variance);
      cells[y * cell_width + x] = {sum.galaxy_count / overdispersion,
                                   sum.ratio_sum / overdispersion};
      total = total + cells[y * cell_width + x];
    }
  }

  std::vector<NoiseRegion> regions{{{{0, 0}, {cell_width, cell_height}}, 1}};
  if (total.galaxy_count * overdispersion >= kMinGalaxyCount && total.get_ratio() > kMinRatio &&
      std::isfinite(total.ratio_sum)) {
    const bool is_ratio_significant =
        std::abs(std::log(total.get_ratio())) * std::sqrt(total.galaxy_count) > 2;
    std::vector<NoiseRegion> fitted = find_noise_regions(cells, cell_height, cell_width);
    if (fitted.size() > 1 || is_ratio_significant || !model.is_constant()) {
      regions = std::move(fitted);
    }
    noise.shape_noise *= std::sqrt(total.get_ratio());
  }
  noise.region_count = std::ssize(regions);
  for (const NoiseRegion& region : regions) {
    for_each_pixel(region.box, [&](const ShearSum& pixel, float& value) {
      value = static_cast<float>(dispersion *
                                 std::sqrt(value * region.variance_ratio * pixel.weight_squared) /
                                 pixel.weight);
    });
  }
  return noise;
}

}  // namespace skytape
