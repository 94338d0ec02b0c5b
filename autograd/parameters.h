#pragma once

#include <string>
#include <vector>

#include "autograd/tensor.h"
#include "base/random.h"

namespace skytape {

struct ParameterSpec {
  std::string name;
  Shape shape;
  float initial_rms = 0;
};

// Trainable tensors that are contiguous in one array, as do their gradients, so that an optimiser
// updates all of them in one launch.
class Parameters {
 public:
  Parameters(Context& context, std::vector<ParameterSpec> specs, Random random);

  const std::vector<ParameterSpec>& specs() const { return specs_; }
  const Tensor& operator[](Index index) const { return tensors_.at(index); }

  const Tensor& values() const { return values_; }
  const Tensor& gradients() const { return gradients_; }

  // Later backward passes do not compute these gradients.
  void freeze();

 private:
  std::vector<ParameterSpec> specs_;
  std::vector<Tensor> tensors_;
  Tensor values_;
  Tensor gradients_;
};

}  // namespace skytape
