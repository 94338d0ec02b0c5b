#include "autograd/tape.h"

#include <stdexcept>

#include "autograd/functors.h"

namespace skytape {

Tape::Tape(Context& context)
    : context_(context),
      nodes_(context.get_host_allocator()),
      pending_(context.get_host_allocator()),
      written_slots_(context.get_host_allocator()) {
  if (context.tape_ != nullptr) throw std::logic_error("the context already has an active Tape");
  context.tape_ = this;
}

void Tape::backward(const Tensor& loss) {
  require(loss.size() == 1, "backward: expected a scalar loss, got shape {}", loss.shape());
  require(loss.needs_gradient(), "backward: the loss depends on no trainable tensor");
  gradient(loss).fill(1);
  run_backward();
}

void Tape::backward(const Tensor& output, const Tensor& output_gradient) {
  require(output.needs_gradient(), "backward: the output depends on no trainable tensor");
  gradient(output).assign(output_gradient);
  run_backward();
}

// The first gradient contribution is written directly to the slot. Later ones are added after their
// op has finished, so no kernel needs an accumulating variant.
Tensor Tape::gradient(const Tensor& input) {
  if (!input.needs_gradient()) return {};
  GradientSlot& slot = *input.slot_;
  if (slot.is_written) {
    Tensor contribution(context_, input.shape());
    pending_.push_back({slot.values, contribution});
    return contribution;
  }
  if (!slot.values) slot.values = Array<float>(context_, input.size());
  slot.is_written = true;
  written_slots_.push_back(input.slot_);
  return input.gradient();
}

void Tape::run_backward() {
  for (; !nodes_.empty(); nodes_.pop_back()) {
    const Node& node = nodes_.back();
    if (!node.slot->is_written) continue;
    node.call(node.closure.get(), *this, Tensor(std::exchange(node.slot->values, {}), node.shape));
    for (const auto& [total, contribution] : pending_) {
      for_each(context_, total.size(),
               AddScaled{total.data(), 1, contribution.data(), total.data()});
    }
    pending_.clear();
  }
  for (const auto& slot : written_slots_) slot->is_written = false;
  written_slots_.clear();
}

}  // namespace skytape
