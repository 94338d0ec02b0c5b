#pragma once

#include <span>

#include "massmap/linear/field_functors.h"
#include "massmap/linear/shear_operator.h"
#include "massmap/maps/lensing_maps.h"

namespace skytape {

// The data γ = Aκ + n of a batch of maps, on the device. A field is not periodic, so it is centred
// in a larger grid of masked pixels, which models the mass outside it.
//
// A survey gives the mask, the noise and the pixel size. All maps share one, or each has its own.
class ShearField {
 public:
  // The surveys must outlive this, and have one size.
  ShearField(Context& context, std::span<const ShearMaps> surveys, Index size_multiple = 1);
  ShearField(Context& context, const ShearMaps& survey, Index size_multiple = 1)
      : ShearField(context, std::span(&survey, 1), size_multiple) {}

  // Selected maps of a file with the survey's mask, or shear of [n, 2, field height, field width].
  void load(const ShearMaps& maps, std::span<const Index> indices);
  void load(const ShearMaps& maps, Index first, Index count = 1);
  void load(const Tensor& gamma);

  Tensor pad_to_grid(const Tensor& maps) const;
  Tensor crop_to_field(const Tensor& maps) const;

  // Crops solutions to the field and centres them on the observed pixels.
  Tensor extract_field(const Tensor& kappa) const;

  Context& context() const { return weight_.context(); }
  Index height() const { return height_; }
  Index width() const { return width_; }
  Index pixel_count() const { return height_ * width_; }
  Index map_count() const { return gamma_.shape()[0]; }
  Shape map_shape() const { return {map_count(), height_, width_}; }

  std::span<const ShearMaps> surveys() const { return surveys_; }
  const ShearMaps& survey(Index index = 0) const { return surveys_[index]; }
  Index survey_count() const { return std::ssize(surveys_); }
  double pixel_arcmin(Index index = 0) const { return survey(index).geometry.pixel_arcmin; }
  const SurveyWeights& mean_weights(Index index = 0) const { return mean_weights_[index]; }

  // The pixel size and mean weights of each survey, on the device.
  const Array<double>& device_pixel_arcmin() const { return device_pixel_arcmin_; }
  const Array<SurveyWeights>& device_mean_weights() const { return device_mean_weights_; }

  const FourierFilter& shear() const { return shear_; }
  const Tensor& gamma() const { return gamma_; }    // [maps, 2, height, width], zero where masked
  const Tensor& weight() const { return weight_; }  // Σ⁻¹: [surveys, height, width]
  const Tensor& sigma() const { return sigma_; }    // [surveys, field height, field width]

  // Aᵀ weight (γ - Aκ).
  Tensor compute_likelihood_gradient(const Tensor& weight, const Tensor& kappa) const;

  // One map with a 1 in its first pixel, for finding a filter's kernel.
  Tensor make_impulse() const;

  // function(σ) on one survey's grid, zero where masked.
  template <class Function>
  std::vector<float> transform_sigma(Index index, const Function& function) const {
    std::vector<float> values = pad_sigma(index);
    for (float& value : values) value = value > 0 ? static_cast<float>(function(value)) : 0;
    return values;
  }

  // [surveys, height, width] from make_grid(index).
  template <class MakeGrid>
  Tensor upload_grids(const MakeGrid& make_grid) const {
    Tensor grids(sigma_.context(), {survey_count(), height_, width_});
    for (Index i = 0; i < survey_count(); ++i) grids.slice_items(i, 1).write(make_grid(i));
    return grids;
  }

  template <class Function>
  Tensor upload_sigma_function(const Function& function) const {
    return upload_grids([&](Index index) { return transform_sigma(index, function); });
  }

 private:
  std::vector<float> pad_sigma(Index index) const;

  std::span<const ShearMaps> surveys_;
  Index height_, width_;
  FourierFilter shear_;
  Tensor sigma_, weight_, gamma_;
  std::vector<SurveyWeights> mean_weights_;
  Array<double> device_pixel_arcmin_;
  Array<SurveyWeights> device_mean_weights_;
};

float find_min_sigma(const ShearMaps& survey);

// A range of a cube's maps, as [count, height, width].
Tensor upload_maps(Context& context, const Cube& maps, Index first = 0, Index count = 1);

inline SurveyMasks view_masks(const Tensor& masks) {
  return {masks.data(), masks.shape()[0], masks.size() / masks.shape()[0]};
}

// Subtracts each map's mean over the pixels where its mask is positive.
Tensor centre_on_observed(const Tensor& maps, const Tensor& masks);

}  // namespace skytape
