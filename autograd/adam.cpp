#include "autograd/adam.h"

#include "autograd/launch.h"

namespace skytape {

Adam::Adam(Context& context, const std::vector<const Parameters*>& parameter_sets,
           const AdamOptions& options)
    : options_(options), counter_(context, std::vector<AdamCounter>(1)) {
  for (const Parameters* parameters : parameter_sets) {
    const Shape& shape = parameters->values().shape();
    groups_.push_back({parameters->values(), parameters->gradients(), Tensor::zeros(context, shape),
                       Tensor::zeros(context, shape)});
  }
}

void Adam::step() const {
  Context& context = counter_.context();
  for_each(context, 1, AdamAdvance{options_, counter_.data()});
  for (const auto& [values, gradients, mean, variance] : groups_) {
    for_each(context, values.size(),
             AdamUpdate{options_, counter_.data(), gradients.data(), mean.data(), variance.data(),
                        values.data()});
  }
}

void Adam::all_reduce_gradients() const {
  for (const Group& group : groups_) group.gradients.all_reduce_sum();
}

Adam::State Adam::get_state() const {
  const auto concatenate = [&](Tensor Group::* member) {
    std::vector<float> flattened;
    for (const Group& group : groups_) flattened.append_range((group.*member).read());
    return flattened;
  };
  return {concatenate(&Group::values), concatenate(&Group::mean), concatenate(&Group::variance)};
}

bool Adam::restore_state(const State& saved, Index completed_steps) const {
  const auto scatter = [&](std::span<const float> flattened, Tensor Group::* member) {
    for (const Group& group : groups_) {
      if (std::ssize(flattened) < group.values.size()) return false;
      (group.*member).write(flattened.first(group.values.size()));
      flattened = flattened.subspan(group.values.size());
    }
    return flattened.empty();
  };
  counter_.write(std::array{AdamCounter{.completed_steps = completed_steps}});
  return scatter(saved.values, &Group::values) && scatter(saved.mean, &Group::mean) &&
         scatter(saved.variance, &Group::variance);
}

}  // namespace skytape
