#include "massmap/simulation/surveys.h"

#include <cmath>

#include "autograd/batches.h"
#include "io/system/free_memory.h"
#include "massmap/linear/shear_field.h"
#include "ops/elementwise.h"

namespace skytape {
namespace {

// Multiplies `map` by `factor` within a random box, or a disc, of about this half-width.
void scale_random_region(Cube& map, float half_width, float factor, Random random) {
  const float centre_x = random.uniform(0) * static_cast<float>(map.width);
  const float centre_y = random.uniform(1) * static_cast<float>(map.height);
  const bool is_disc = random.uniform(2) < 0.6F;
  const float half_height = is_disc ? half_width : half_width * random.log_uniform(3, 0.1F, 1);
  const auto clamp_index = [](float position, Index size) {
    return std::clamp<Index>(std::lround(position), 0, size);
  };
  for (Index y = clamp_index(centre_y - half_height, map.height);
       y < clamp_index(centre_y + half_height, map.height); ++y) {
    const float dy = is_disc ? static_cast<float>(y) + 0.5F - centre_y : 0;
    const float half_chord = std::sqrt(std::max(0.0F, square(half_width) - square(dy)));
    for (Index x = clamp_index(centre_x - half_chord, map.width);
         x < clamp_index(centre_x + half_chord, map.width); ++x) {
      map.values[y * map.width + x] *= factor;
    }
  }
}

// The number of galaxies in each pixel, relative to the survey's nominal count.
Cube draw_coverage(Index height, Index width, Random random) {
  Cube coverage{1, height, width, std::vector<float>(height * width, 1)};
  const auto size = static_cast<float>(std::min(height, width));
  const auto draw_count = [&](Index stream_index, Index max_count) {
    return std::max<Index>(0, random.uniform_int(stream_index, 3 * max_count / 2) - max_count / 2);
  };
  for (Index i = draw_count(0, 6); i > 0; --i) {
    const Random draw = random.make_stream(0).make_stream(i);
    scale_random_region(coverage, size * draw.log_uniform(4, 0.1F, 0.5F),
                        draw.log_uniform(5, 0.35F, 2), draw);
  }
  for (Index i = draw_count(1, height * width / 600 + 2); i > 0; --i) {
    const Random draw = random.make_stream(1).make_stream(i);
    scale_random_region(coverage, std::min(size / 8, 1 / std::pow(draw.uniform(4), 0.6F)), 0, draw);
  }
  for (Index i = draw_count(2, 4); i > 0; --i) {
    const Random draw = random.make_stream(2).make_stream(i);
    scale_random_region(coverage, size * draw.log_uniform(4, 0.05F, 0.2F), 0, draw);
  }
  return coverage;
}

}  // namespace

ShearMaps draw_survey(Index height, Index width, double pixel_arcmin, double depth, Random random) {
  const double shape_noise = random.log_uniform(0, 0.2F, 0.35F);
  const double mean_count = square(shape_noise * pixel_arcmin / depth);
  const bool is_poisson = random.uniform(1) < 0.7F;
  ShearMaps survey{.source = "a mock survey",
                   .sigma = draw_coverage(height, width, random.make_stream(0)),
                   .geometry = {pixel_arcmin}};
  const Random counts = random.make_stream(1);
#pragma omp parallel for schedule(static)
  for (Index i = 0; i < height * width; ++i) {
    double count = mean_count * survey.sigma.values[i];
    if (is_poisson) count = static_cast<double>(counts.poisson(i, count));
    survey.sigma.values[i] = count > 0 ? static_cast<float>(shape_noise / std::sqrt(count)) : 0;
  }
  // With a galaxy in two corners, every survey of one size gets one grid.
  for (float* corner : {&survey.sigma.values.front(), &survey.sigma.values.back()}) {
    if (*corner == 0) *corner = static_cast<float>(shape_noise);
  }
  return survey;
}

ShearMaps make_mock_survey(const KappaMaps& field, double galaxies_per_square_arcmin,
                           Random random) {
  require(galaxies_per_square_arcmin > 0 && galaxies_per_square_arcmin <= 1e12,
          "`density` must be positive and at most 10^12, not {}", galaxies_per_square_arcmin);
  const double mean = galaxies_per_square_arcmin * square(field.geometry.pixel_arcmin);
  ShearMaps survey{.source = "the mock survey",
                   .sigma = Cube::zeros(1, field.kappa.height, field.kappa.width),
                   .geometry = field.geometry};
  for (Index i = 0; i < survey.sigma.pixel_count(); ++i) {
    const auto galaxy_count = static_cast<float>(random.poisson(i, mean));
    if (galaxy_count > 0) {
      survey.sigma.values[i] = static_cast<float>(kShapeNoise) / std::sqrt(galaxy_count);
    }
  }
  require(std::ranges::max(survey.sigma.values) > 0, "`density` {} leaves the field with no galaxy",
          galaxies_per_square_arcmin);
  return survey;
}

Tensor ShearSimulator::operator()(const Tensor& kappa, const std::string& source,
                                  const RandomStreams& randoms) {
  Context& context = kappa.context();
  const Shape& shape = kappa.shape();
  const Index height = sigma_.shape()[1];
  const Index width = sigma_.shape()[2];
  require(shape[1] >= height && shape[2] >= width,
          "{}: its maps of {} x {} are smaller than the field of {} x {} in {}", source, shape[2],
          shape[1], width, height, survey_source_);
  if (!to_shear_) to_shear_ = make_shear_operator(context, shape[1], shape[2]);
  Tensor gamma = resize_about_centre((*to_shear_)(kappa), height, width);
  for_each(context, {2 * shape[0], height * width},
           AddShapeNoise{view_masks(sigma_), Array(context, randoms).data(), gamma.data()});
  constexpr Index kMaxCachedPixels = Index{1} << 23;  // beyond this, memory matters more than time
  if (context.is_cpu() && kappa.size() > kMaxCachedPixels) to_shear_.reset();
  return gamma;
}

ShearMaps simulate_shear(Context& context, const KappaMaps& maps, const ShearMaps& survey,
                         Random random) {
  const Cube& kappa = maps.kappa;
  const Cube& sigma = survey.sigma;
  require_memory(8.0 * static_cast<double>(kappa.count * sigma.pixel_count()), maps.source,
                 "their shear");
  const auto make_zeros = [&] { return Cube::zeros(kappa.count, sigma.height, sigma.width); };
  ShearMaps shear{maps.source, make_zeros(), make_zeros(), sigma, survey.geometry};
  shear.g1.is_stacked = shear.g2.is_stacked = kappa.is_stacked;
  ShearSimulator simulator(upload_maps(context, sigma), survey.source);
  const Index batch_size = choose_batch_size(context, kappa.count, kappa.pixel_count(), 12);
  for (Index first = 0; first < kappa.count; first += batch_size) {
    const Index count = std::min(batch_size, kappa.count - first);
    const std::vector<float> gamma = simulator(upload_maps(context, kappa, first, count),
                                               maps.source, make_streams(random, first, count))
                                         .read();
    for (Index plane = 0; plane < 2 * count; ++plane) {
      std::copy_n(&gamma[plane * sigma.pixel_count()], sigma.pixel_count(),
                  (plane % 2 == 0 ? shear.g1 : shear.g2).get_map(first + plane / 2).begin());
    }
  }
  return shear;
}

}  // namespace skytape
