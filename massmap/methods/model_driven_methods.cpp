// The methods whose uncalibrated errors come from Monte Carlo runs of the method.

#include "massmap/methods/mcalens.h"
#include "massmap/methods/method.h"
#include "ops/elementwise.h"

namespace skytape {
namespace {

constexpr Index kErrorDrawCount = 8;

class ModelDrivenMethod : public Method {
 public:
  explicit ModelDrivenMethod(const MethodInputs& inputs) : inputs_(inputs) {}

  // Each draw adds noise to the data, and a Gaussian sky too: noise alone would give error bars
  // that shrink where the data are least informative.
  Tensor compute_rms_error(const Tensor& estimate) override {
    constexpr double kSmoothingPixels = 2.5;  // few draws give a noisy variance
    const ShearField& field = inputs_.field;
    if (shared_rms_) return repeat_items(shared_rms_, field.map_count());
    const bool is_shared = is_linear() && !inputs_.prior.is_fitted();
    const Index map_count = is_shared ? 1 : field.map_count();
    const GaussianSkySampler sampler(field, inputs_.prior.get_power());
    Tensor sum = Tensor::zeros(field.context(), field.map_shape().with_dimension(0, map_count));
    for (Index draw = 0; draw < kErrorDrawCount; ++draw) {
      const auto [kappa, gamma] = sampler(RandomStreams(map_count, Random(0).make_stream(draw)));
      const Tensor error = centre_on_observed(
          (is_linear() ? solve(gamma) : solve(field.gamma() + gamma) - estimate) - kappa,
          field.weight());
      sum = sum + multiply(error, error);
    }
    if (!smoothing_filter_) {
      smoothing_filter_ = field.shear().with_response(
          1, [](Frequency k) { return gaussian_response(k, kSmoothingPixels) / kErrorDrawCount; });
    }
    const Tensor rms = compute_square_root(field.crop_to_field((*smoothing_filter_)(sum)));
    if (is_shared) shared_rms_ = rms;
    return repeat_items(rms, field.map_count());
  }

 protected:
  // Applies the method to `gamma`, with the prior and support of the loaded maps held fixed.
  virtual Tensor solve(const Tensor& gamma) const = 0;
  virtual bool is_linear() const { return true; }

  const MethodInputs& inputs() const { return inputs_; }

 private:
  MethodInputs inputs_;
  std::optional<FourierFilter> smoothing_filter_;
  Tensor shared_rms_;  // of all maps, if it does not depend on them
};

class KaiserSquiresMethod : public ModelDrivenMethod {
 public:
  using ModelDrivenMethod::ModelDrivenMethod;

  Tensor estimate(const RandomStreams& /*randoms*/, const Progress& /*progress*/) override {
    return solve(inputs().field.gamma());
  }

 private:
  Tensor solve(const Tensor& gamma) const override {
    return inputs().kaiser_squires().compute_e_mode(gamma);
  }
};

class WienerMethod : public ModelDrivenMethod {
 public:
  using ModelDrivenMethod::ModelDrivenMethod;

  Tensor estimate(const RandomStreams& /*randoms*/, const Progress& /*progress*/) override {
    const Solution solution = inputs().prior.get_wiener()(inputs().field.gamma());
    iteration_count_ = solution.iteration_count;
    converged_ = solution.has_converged;
    return solution.x;
  }

  double get_relative_cost() const override { return inputs().prior.is_fitted() ? 2 : 1; }
  bool has_converged() const override { return converged_; }
  Index get_iteration_count() const override { return iteration_count_; }

 private:
  Tensor solve(const Tensor& gamma) const override {
    return inputs().prior.get_wiener()(gamma, kCoarseSolve).x;
  }

  Index iteration_count_ = 0;
  bool converged_ = true;
};

class McaLensMethod : public ModelDrivenMethod {
 public:
  explicit McaLensMethod(const MethodInputs& inputs)
      : ModelDrivenMethod(inputs),
        solver_(inputs.field, inputs.prior, inputs.options.iterations.value()) {}

  Tensor estimate(const RandomStreams& /*randoms*/, const Progress& progress) override {
    solver_.detect_peaks(inputs().options.threshold);
    return solver_(inputs().field.gamma(), progress);
  }

  double get_relative_cost() const override {
    return static_cast<double>(inputs().options.iterations.value());
  }
  Record get_details() const override {
    return {{"iterations", inputs().options.iterations.value()}};
  }

 private:
  Tensor solve(const Tensor& gamma) const override { return solver_(gamma); }
  bool is_linear() const override { return false; }

  McaLens solver_;
};

}  // namespace

std::unique_ptr<Method> make_model_driven_method(const MethodInputs& inputs) {
  if (inputs.options.method == MassMethod::kWiener) return std::make_unique<WienerMethod>(inputs);
  if (inputs.options.method == MassMethod::kMcaLens) return std::make_unique<McaLensMethod>(inputs);
  return std::make_unique<KaiserSquiresMethod>(inputs);
}

}  // namespace skytape
