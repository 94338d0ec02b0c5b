#pragma once

#include <memory>

#include "base/progress.h"
#include "massmap/linear/gaussian_prior.h"
#include "massmap/linear/kaiser_squires.h"
#include "massmap/methods/method_options.h"

namespace skytape {

// The referenced objects must outlive the method.
struct MethodInputs {
  const ShearField& field;
  GaussianPrior& prior;
  const MethodOptions& options;  // with defaults resolved
  std::function<const KaiserSquires&()> kaiser_squires;
};

// An algorithm that estimates κ from the loaded batch of shear maps.
class Method {
 public:
  Method() = default;
  Method(const Method&) = delete;
  Method& operator=(const Method&) = delete;
  virtual ~Method() = default;

  // On the grid. Each map has its own generator.
  virtual Tensor estimate(const RandomStreams& randoms, const Progress& progress) = 0;

  // The uncalibrated rms error of the latest estimates, on the field.
  virtual Tensor compute_rms_error(const Tensor& estimate) = 0;

  // Throws InputError for a survey that the method's models were not trained for.
  virtual void validate_survey(bool /*with_errors*/) const {}

  // The run time of the estimate and its error, relative to the default method's.
  virtual double get_relative_cost() const { return 1; }

  // Of the latest estimates, if a solver ran to a tolerance.
  virtual bool has_converged() const { return true; }
  virtual Index get_iteration_count() const { return 0; }

  virtual Record get_details() const { return {}; }

  // The posterior samples of each map in turn, if the latest estimates are their means.
  virtual std::vector<float> get_samples() const { return {}; }
};

std::unique_ptr<Method> make_model_driven_method(
    const MethodInputs& inputs);                                          // ks, wiener, mcalens
std::unique_ptr<Method> make_learned_method(const MethodInputs& inputs);  // unrolled, pnp, deepmass
std::unique_ptr<Method> make_posterior_method(const MethodInputs& inputs);

}  // namespace skytape
