#include "autograd/trainer.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "autograd/launch.h"
#include "autograd/tape.h"

namespace skytape {
namespace {

[[noreturn]] void throw_divergence_error(Index step_count) {
  throw std::runtime_error(fmt::format("training diverged within {} steps", step_count));
}

// A fit can recover from a spike, so this tests the median of the last 10% of the losses.
bool has_diverged(std::vector<float> history) {
  const float limit = 1000 * (1 + std::abs(history.front()));
  const auto tail = std::span(history).last(history.size() / 10 + 1);
  std::ranges::sort(tail);
  return tail[tail.size() / 2] > limit;
}

}  // namespace

Trainer::Trainer(const Adam& adam, std::function<Tensor()> loss, LossKind kind)
    : adam_(adam),
      loss_history_(adam.counter().context(), adam.schedule().steps),
      step_(loss_history_.context(), [this, kind, loss = std::move(loss)] {
        Context& context = loss_history_.context();
        Tape tape(context);
        Tensor value = loss();
        if (value) {
          tape.backward(value);
        } else {
          value = Tensor::zeros(context, {1});
        }
        if (kind == LossKind::kPartial) {
          value.all_reduce_sum();
          adam_.all_reduce_gradients();
        }
        for_each(context, 1, LogLoss{adam_.counter().data(), value.data(), loss_history_.data()});
        adam_.step();
      }) {}

void Trainer::begin_stage() {
  Context& context = loss_history_.context();
  stage_.reset();
  checkpoint_state_ = {};
  checkpoint_losses_.clear();
  stage_.emplace(context.checkpoint(), "training",
                 Checkpoint::Fields{{"weights", &checkpoint_state_.values},
                                    {"mean", &checkpoint_state_.mean},
                                    {"variance", &checkpoint_state_.variance},
                                    {"losses", &checkpoint_losses_}});
  Adam::State state = checkpoint_state_;
  std::vector<float> history = checkpoint_losses_;
  context.ranks().broadcast(state.values, state.mean, state.variance, history);
  if (history.empty()) return;
  completed_steps_ = std::ssize(history);
  stage_->require_consistent(completed_steps_ <= loss_history_.size() &&
                             adam_.restore_state(state, completed_steps_));
  loss_history_.slice(0, completed_steps_).write(history);
}

void Trainer::run_until(Index target_step, const Progress& progress) {
  // Each check synchronises the GPU.
  const Index check_interval = loss_history_.context().is_cpu() ? 10 : 50;
  require(target_step <= loss_history_.size(),
          "trainer: target step {} exceeds the schedule's {} steps", target_step,
          loss_history_.size());
  step_.discard_recording();
  while (completed_steps_ < target_step) {
    step_();
    if (++completed_steps_ % check_interval == 0 || completed_steps_ == target_step) check_loss();
    progress("training", completed_steps_, loss_history_.size());
  }
  if (completed_steps_ == loss_history_.size() && has_diverged(read_losses())) {
    throw_divergence_error(completed_steps_);
  }
}

void Trainer::check_loss() {
  Context& context = loss_history_.context();
  std::vector<float> loss = loss_history_.slice(completed_steps_ - 1, 1).read();
  const float local_loss = loss[0];
  if (!std::isfinite(local_loss)) throw_divergence_error(completed_steps_);
  context.ranks().broadcast(loss);
  if (loss[0] != local_loss) {
    throw std::runtime_error("the loss differs between ranks; use the same processor type on all");
  }
  if (!stage_ || context.checkpoint() == nullptr) return;
  if (!context.is_cpu() && !context.checkpoint()->claim_snapshot()) return;
  stage_->update([&] {
    checkpoint_state_ = adam_.get_state();
    checkpoint_losses_ = read_losses();
  });
}

}  // namespace skytape
