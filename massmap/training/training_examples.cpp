#include "massmap/training/training_examples.h"

#include "massmap/methods/method_functors.h"
#include "massmap/methods/plug_and_play.h"
#include "massmap/methods/reconstructor.h"
#include "massmap/simulation/surveys.h"
#include "ops/channels.h"
#include "ops/elementwise.h"

namespace skytape {
namespace {

// The noise realisation is that of the Wiener map, as at inference.
ExampleBatch make_residual_examples(const ShearField& field, const Tensor& wiener,
                                    const Tensor& error) {
  const std::vector<PlugAndPlayStep> steps = compute_plug_and_play_steps(field);
  const Tensor noise =
      field.compute_likelihood_gradient(compute_scaled_whitening(field, steps), wiener + error);
  return {stack_planes({error, error + noise}),
          repeat_items(upload_noise_levels(field, steps), field.map_count())};
}

ExampleBatch make_network_examples(const ShearField& field, const NetworkInputs& inputs,
                                   const Tensor& error) {
  const Tensor scaled = divide_items(error, inputs.error);
  const Tensor importance(field.context(),
                          field.sigma().shape().with_dimension(0, field.map_count()));
  for_each(
      field.context(), {field.map_count(), importance.size() / field.map_count()},
      ComputeImportance{view_masks(field.sigma()),
                        compute_item_means(multiply(scaled, scaled)).data(), importance.data()});
  return {stack_planes({inputs.estimate, inputs.gradient, inputs.depth, inputs.coupling, scaled,
                        field.pad_to_grid(importance)}),
          inputs.features};
}

}  // namespace

NetworkBatch::NetworkBatch(const Batch& batch)
    : inputs{batch.planes[0], batch.planes[1], batch.planes[2], batch.planes[3], batch.scalars},
      error(batch.planes[4]),
      importance(batch.planes[5]) {}

ExampleBatch make_denoiser_examples(const SkyBatch& skies) {
  const std::vector<float> pixel_sizes(skies.pixel_arcmin.begin(), skies.pixel_arcmin.end());
  return {stack_planes({subtract_item_means(skies.kappa)}),
          {skies.kappa.context(), {std::ssize(pixel_sizes), 1}, pixel_sizes}};
}

ExampleBatch make_observed_examples(const TrainingConfig& config, const SkyBatch& skies,
                                    std::span<const ShearMaps> surveys,
                                    const RandomStreams& randoms) {
  const bool is_variance = config.kind == ModelKind::kVariance;
  Reconstructor reconstructor(skies.kappa.context(), surveys,
                              is_variance ? config.method : MethodOptions{MassMethod::kWiener});
  const ShearField& field = reconstructor.field();
  reconstructor.load(ShearSimulator(field.sigma(), surveys[0].source)(skies.kappa, skies.source,
                                                                      make_substreams(randoms, 0)));
  const Tensor estimate = is_variance
                              ? reconstructor.method().estimate(randoms, ignore_progress)
                              : reconstructor.prior().get_wiener()(field.gamma(), kCoarseSolve).x;
  // Centred on the observed pixels, and zero around the field.
  const Tensor error =
      field.pad_to_grid(field.extract_field(skies.kappa) - field.extract_field(estimate));
  if (config.kind == ModelKind::kResidualDenoiser) {
    return make_residual_examples(field, estimate, error);
  }
  return make_network_examples(
      field, compute_network_inputs(field, estimate, reconstructor.prior().get_power()), error);
}

}  // namespace skytape
