// The methods whose uncalibrated errors come from a moment network.

#include "massmap/methods/method.h"
#include "massmap/methods/method_functors.h"
#include "massmap/methods/plug_and_play.h"
#include "massmap/networks/map_network.h"
#include "massmap/networks/model_range_check.h"
#include "ops/elementwise.h"

namespace skytape {
namespace {

class LearnedMethod : public Method {
 public:
  explicit LearnedMethod(const MethodInputs& inputs) : inputs_(inputs) {}

  Tensor compute_rms_error(const Tensor& estimate) override {
    const ShearField& field = inputs_.field;
    if (!variance_network_) {
      variance_network_.emplace(field.context(), ModelKind::kVariance, variance_model());
    }
    const NetworkInputs network_inputs =
        compute_network_inputs(field, estimate, inputs_.prior.get_power());
    Tensor rms = field.crop_to_field((*variance_network_)(network_inputs, field.shear()));
    for_each(field.context(), {field.map_count(), rms.size() / field.map_count()},
             RmsFromLogVariance{network_inputs.error.data(), rms.data()});
    return rms;
  }

  void validate_survey(bool with_errors) const override {
    require_valid_model();
    if (with_errors) {
      require_in_range(variance_model(), inputs_.field.survey(), compute_depth(inputs_.field));
    }
  }

 protected:
  virtual void require_valid_model() const = 0;

  const TensorFile& model() const { return inputs_.options.model.value(); }
  const TensorFile& variance_model() const { return inputs_.options.variance_model.value(); }
  const MethodInputs& inputs() const { return inputs_; }
  Tensor compute_wiener_map() const {
    return inputs_.prior.get_wiener()(inputs_.field.gamma(), kCoarseSolve).x;
  }

 private:
  MethodInputs inputs_;
  std::optional<MapNetwork> variance_network_;
};

// The Wiener map plus a network's correction: unrolled, or DeepMass.
class CorrectedWienerMethod : public LearnedMethod {
 public:
  explicit CorrectedWienerMethod(const MethodInputs& inputs)
      : LearnedMethod(inputs),
        network_(inputs.field.context(), get_capabilities(inputs.options.method).model_kind.value(),
                 model()) {}

  Tensor estimate(const RandomStreams& /*randoms*/, const Progress& progress) override {
    const ShearField& field = inputs().field;
    const Tensor initial = compute_wiener_map();
    const NetworkInputs network_inputs =
        compute_network_inputs(field, initial, inputs().prior.get_power());
    return initial +
           scale_items(network_inputs.error, network_(network_inputs, field.shear(), progress));
  }

 private:
  void require_valid_model() const override {
    const ShearField& field = inputs().field;
    if (inputs().options.method == MassMethod::kDeepMass) {
      require_same_survey(model(), field.survey());
    } else {
      require_in_range(model(), field.survey(), compute_depth(field));
    }
  }

  MapNetwork network_;
};

class PlugAndPlayMethod : public LearnedMethod {
 public:
  explicit PlugAndPlayMethod(const MethodInputs& inputs)
      : LearnedMethod(inputs),
        denoiser_(inputs.field.context(), model()),
        steps_(compute_plug_and_play_steps(inputs.field)),
        iteration_count_(inputs.options.iterations.value()),
        solver_(inputs.field, denoiser_, steps_, iteration_count_) {}

  Tensor estimate(const RandomStreams& /*randoms*/, const Progress& progress) override {
    const ShearField& field = inputs().field;
    return solver_(inputs().options.method == MassMethod::kPnpResidual
                       ? compute_wiener_map()
                       : Tensor::zeros(field.context(), field.map_shape()),
                   progress);
  }

  double get_relative_cost() const override {
    return 0.5 + static_cast<double>(iteration_count_) / 8;
  }

  Record get_details() const override {
    return {{"iterations", iteration_count_},
            {"step", steps_[0].size},
            {"noise_level", steps_[0].noise_level}};
  }

 private:
  void require_valid_model() const override {
    const ShearField& field = inputs().field;
    require_in_range(model(), field.survey(), steps_[0].noise_level * field.pixel_arcmin());
  }

  Denoiser denoiser_;
  std::vector<PlugAndPlayStep> steps_;
  Index iteration_count_;
  PlugAndPlay solver_;
};

}  // namespace

std::unique_ptr<Method> make_learned_method(const MethodInputs& inputs) {
  if (inputs.options.is_pnp()) return std::make_unique<PlugAndPlayMethod>(inputs);
  return std::make_unique<CorrectedWienerMethod>(inputs);
}

}  // namespace skytape
