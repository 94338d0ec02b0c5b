#include "massmap/networks/map_network.h"

#include "models/model_file.h"
#include "ops/channels.h"
#include "ops/elementwise.h"

namespace skytape {
namespace {

constexpr Index kStateChannelCount = 4;  // the correction, and the hidden state between steps
constexpr Index kMaxSteps = 64;

UNetConfig make_unet_config(ModelKind kind, std::vector<Index> widths) {
  if (kind == ModelKind::kUnrolled) {
    return {3 + kStateChannelCount + NetworkInputs::kFeatureCount, kStateChannelCount,
            std::move(widths)};
  }
  return {(kind == ModelKind::kDeepMass ? 1 : 3) + NetworkInputs::kFeatureCount, 1,
          std::move(widths)};
}

const TensorFile& validate_model(ModelKind kind, const TensorFile& file) {
  const UNetConfig config = make_unet_config(kind, {});
  require(parse_metadata<Index>(file, "channels", 2) ==
                  std::vector{config.in_channels, config.out_channels} &&
              parse_metadata<Index>(file, "unrolled_steps")[0] <= kMaxSteps,
          "{}: a model of this kind has {} input channels, {} outputs and at most {} steps",
          file.source, config.in_channels, config.out_channels, kMaxSteps);
  return file;
}

}  // namespace

MapNetwork::MapNetwork(Context& context, ModelKind kind, std::vector<Index> widths,
                       Index step_count, Random random)
    : kind_(kind),
      unet_(context, make_unet_config(kind, std::move(widths)), random),
      step_count_(kind == ModelKind::kUnrolled ? step_count : 1) {
  require(step_count >= 1 && step_count <= kMaxSteps, "`iterations` must be from 1 to {}, not {}",
          kMaxSteps, step_count);
}

MapNetwork::MapNetwork(Context& context, ModelKind kind, const TensorFile& file)
    : kind_(kind),
      unet_(context, validate_model(kind, file)),
      step_count_(parse_metadata<Index>(file, "unrolled_steps")[0]) {}

void MapNetwork::store(TensorFile& file) const {
  file.metadata["unrolled_steps"] = std::to_string(step_count_);
  unet_.store(file);
}

Tensor MapNetwork::operator()(const NetworkInputs& inputs, const FourierFilter& shear,
                              const Progress& progress) const {
  if (kind_ == ModelKind::kUnrolled) return unroll(inputs, shear, progress);
  const auto& [estimate, gradient, depth, coupling, features, error] = inputs;
  const Tensor output = kind_ == ModelKind::kDeepMass
                            ? unet_.apply_to_stack({estimate, features})
                            : unet_.apply_to_stack({estimate, gradient, depth, features});
  return output.reshape(estimate.shape());
}

// The gradient is a separate input, so the network learns its own step size. The correction
// is local, which lets it train on crops of a field.
Tensor MapNetwork::unroll(const NetworkInputs& inputs, const FourierFilter& shear,
                          const Progress& progress) const {
  const Tensor& initial = inputs.estimate;
  Tensor state = Tensor::zeros(initial.context(), initial.shape().append(kStateChannelCount));
  Tensor gradient = inputs.gradient;
  progress("mapping", 0, step_count_);
  for (Index step = 1;; ++step) {
    state = state + unet_.apply_to_stack({initial, gradient, inputs.depth, state, inputs.features});
    Tensor correction = select_channel(state, 0);
    progress("mapping", step, step_count_);
    if (step == step_count_) return correction;
    gradient = inputs.gradient -
               shear.apply_transposed(multiply_planes(inputs.coupling, shear(correction)));
  }
}

}  // namespace skytape
