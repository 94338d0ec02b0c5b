#pragma once

#include <vector>

#include "autograd/adam_functors.h"
#include "autograd/parameters.h"

namespace skytape {

class Adam {
 public:
  Adam(Context& context, const std::vector<const Parameters*>& parameter_sets,
       const AdamOptions& options);

  // Updates the parameters with the gradients of the last backward pass.
  void step() const;

  void all_reduce_gradients() const;

  // Each vector concatenates all parameter sets.
  struct State {
    std::vector<float> values, mean, variance;
  };
  State get_state() const;
  bool restore_state(const State& saved, Index completed_steps) const;  // false on a size mismatch

  const Array<AdamCounter>& counter() const { return counter_; }
  const Schedule& schedule() const { return options_.schedule; }

 private:
  struct Group {
    Tensor values, gradients, mean, variance;
  };

  AdamOptions options_;
  Array<AdamCounter> counter_;
  std::vector<Group> groups_;
};

}  // namespace skytape
