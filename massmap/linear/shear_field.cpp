#include "massmap/linear/shear_field.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "ops/elementwise.h"

namespace skytape {
namespace {

// Leaves a masked gap between the observed pixels and their periodic images.
Index compute_padded_size(const Cube& sigma, bool is_vertical, Index multiple) {
  const Index size = is_vertical ? sigma.height : sigma.width;
  Index first = size;
  Index last = 0;
  for (Index y = 0; y < sigma.height; ++y) {
    for (Index x = 0; x < sigma.width; ++x) {
      if (sigma.values[y * sigma.width + x] == 0) continue;
      first = std::min(first, is_vertical ? y : x);
      last = std::max(last, is_vertical ? y : x);
    }
  }
  const Index extent = last - first + 1;
  return find_fast_fft_size(std::max(size, extent + std::clamp<Index>(extent / 8, 32, 256)),
                            multiple);
}

SurveyWeights compute_mean_weights(const std::vector<float>& weight, Index width) {
  const double sum = std::accumulate(weight.begin(), weight.end(), 0.0);
  const auto sum_products = [&](Index step) {
    return std::inner_product(weight.begin() + step, weight.end(), weight.begin(), 0.0, std::plus(),
                              std::multiplies<double>());
  };
  const double mean = sum / static_cast<double>(weight.size());
  const auto observed_count = std::ranges::count_if(weight, [](float w) { return w > 0; });
  return {mean, sum / static_cast<double>(observed_count),
          std::max(mean, std::max(sum_products(1), sum_products(width)) / sum)};
}

}  // namespace

ShearField::ShearField(Context& context, std::span<const ShearMaps> surveys, Index size_multiple)
    : surveys_(surveys),
      height_(compute_padded_size(survey().sigma, true, std::max<Index>(8, size_multiple))),
      width_(compute_padded_size(survey().sigma, false, std::max<Index>(8, size_multiple))),
      shear_(make_shear_operator(context, height_, width_)),
      sigma_(context, {survey_count(), survey().sigma.height, survey().sigma.width}) {
  std::vector<double> pixel_sizes;
  weight_ = upload_grids([&](Index i) {
    sigma_.slice_items(i, 1).write(survey(i).sigma.values);
    pixel_sizes.push_back(pixel_arcmin(i));
    std::vector<float> weight = transform_sigma(i, [](float sigma) { return 1 / square(sigma); });
    mean_weights_.push_back(compute_mean_weights(weight, width_));
    return weight;
  });
  device_pixel_arcmin_ = Array(context, pixel_sizes);
  device_mean_weights_ = Array(context, mean_weights_);
}

void ShearField::load(const ShearMaps& maps, std::span<const Index> indices) {
  const Index plane_size = maps.sigma.pixel_count();
  const Tensor gamma(context(), {std::ssize(indices), 2, maps.sigma.height, maps.sigma.width});
  for (Index plane = 0; const Index map : indices) {
    gamma.slice(plane_size * plane++, plane_size).write(maps.g1.get_map(map));
    gamma.slice(plane_size * plane++, plane_size).write(maps.g2.get_map(map));
  }
  load(gamma);
}

void ShearField::load(const ShearMaps& maps, Index first, Index count) {
  std::vector<Index> indices(count);
  std::ranges::iota(indices, first);
  load(maps, indices);
}

void ShearField::load(const Tensor& gamma) {
  gamma_ = {};
  gamma_ = pad_to_grid(gamma);
  for_each(context(), {2 * map_count(), pixel_count()},
           ClearMaskedShear{view_masks(weight_), gamma_.data()});
}

std::vector<float> ShearField::pad_sigma(Index index) const {
  const Cube& sigma = survey(index).sigma;
  const Index offset = (height_ - sigma.height) / 2 * width_ + (width_ - sigma.width) / 2;
  std::vector<float> grid = make_huge_page_zeros<float>(pixel_count());
  for (Index y = 0; y < sigma.height; ++y) {
    std::copy_n(&sigma.values[y * sigma.width], sigma.width, &grid[offset + y * width_]);
  }
  return grid;
}

Tensor ShearField::pad_to_grid(const Tensor& maps) const {
  return resize_about_centre(maps, height_, width_);
}

Tensor ShearField::crop_to_field(const Tensor& maps) const {
  return resize_about_centre(maps, sigma_.shape()[1], sigma_.shape()[2]);
}

Tensor ShearField::extract_field(const Tensor& kappa) const {
  return centre_on_observed(crop_to_field(kappa), sigma_);
}

Tensor ShearField::make_impulse() const {
  Tensor map = Tensor::zeros(context(), {1, height_, width_});
  Tensor(map.slice(0, 1), {1}).fill(1);
  return map;
}

Tensor ShearField::compute_likelihood_gradient(const Tensor& weight, const Tensor& kappa) const {
  return shear_.apply_transposed(multiply_planes(weight, gamma_ - shear_(kappa)));
}

float find_min_sigma(const ShearMaps& survey) {
  float minimum = std::numeric_limits<float>::max();
  for (const float sigma : survey.sigma.values) {
    if (sigma > 0) minimum = std::min(minimum, sigma);
  }
  return minimum;
}

Tensor upload_maps(Context& context, const Cube& maps, Index first, Index count) {
  Tensor tensor(context, {count, maps.height, maps.width});
  tensor.write(std::span(maps.values).subspan(first * maps.pixel_count(), tensor.size()));
  return tensor;
}

Tensor centre_on_observed(const Tensor& maps, const Tensor& masks) {
  Context& context = maps.context();
  const SurveyMasks view = view_masks(masks);
  const Extent extent(maps.shape()[0], view.pixel_count);
  const Array<double> sums(context, extent.rows);
  const Array<double> counts(context, view.survey_count);
  sum_rows(context, extent, LoadObserved{view, maps.data()}, 1, sums.data());
  sum_rows(context, {view.survey_count, view.pixel_count}, CountObserved{masks.data()}, 1,
           counts.data());
  Tensor centred(context, maps.shape());
  for_each(context, extent,
           SubtractObservedMean{view.survey_count, sums.data(), counts.data(), maps.data(),
                                centred.data()});
  return centred;
}

}  // namespace skytape
