#include "massmap/networks/network_inputs.h"

#include <cmath>

#include "massmap/networks/network_functors.h"

namespace skytape {

double compute_depth(const ShearField& field, Index survey_index) {
  return field.pixel_arcmin(survey_index) / std::sqrt(field.mean_weights(survey_index).local);
}

NetworkInputs compute_network_inputs(const ShearField& field, const Tensor& kappa,
                                     const ModePower& power) {
  Context& context = field.context();
  const Index map_count = field.map_count();
  const SurveyWeights* weights = field.device_mean_weights().data();
  const Tensor signal_variance = power.compute_means(power.quadrants());
  const Tensor error_variance =
      power.compute_means(power.transform(PosteriorVariance{weights, field.survey_count(), true}));
  const Tensor gradient = field.compute_likelihood_gradient(field.weight(), kappa);
  const Tensor signal(context, {map_count});
  NetworkInputs inputs{.estimate = {context, kappa.shape()},
                       .gradient = gradient,
                       .depth = {context, kappa.shape()},
                       .coupling = {context, kappa.shape()},
                       .features = {context, {map_count, NetworkInputs::kFeatureCount}},
                       .error = {context, {map_count}}};
  for_each(context, map_count,
           ComputeInputScales{weights, field.device_pixel_arcmin().data(), field.survey_count(),
                              power.item_count(), signal_variance.data(), error_variance.data(),
                              signal.data(), inputs.error.data(), inputs.features.data()});
  for_each(context, {map_count, field.pixel_count()},
           ComputeInputImages{weights, view_masks(field.weight()), signal.data(),
                              inputs.error.data(), kappa.data(), inputs.estimate.data(),
                              gradient.data(), inputs.depth.data(), inputs.coupling.data()});
  return inputs;
}

}  // namespace skytape
