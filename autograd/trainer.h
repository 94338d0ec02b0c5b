#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "autograd/adam.h"
#include "base/progress.h"
#include "cluster/checkpoint.h"

namespace skytape {

// Minimises a loss over the steps of an optimiser's schedule, each as one replayable Step.
class Trainer {
 public:
  // What `loss` returns on each rank: the total loss, or that rank's term of a sum, which is a null
  // tensor if the rank has no data.
  enum class LossKind : std::uint8_t { kTotal, kPartial };

  Trainer(const Adam& adam, std::function<Tensor()> loss, LossKind kind = LossKind::kTotal);

  // Starts the checkpoint stage "training" in the current CheckpointScope, and restores its saved
  // state, if any. Each call needs a different scope.
  void begin_stage();

  // Trains until `target_step` steps are completed in total. Throws if the loss is not finite, or
  // ends far above its initial value. Between calls, the tensors that it reads may be replaced.
  void run_until(Index target_step, const Progress& progress = ignore_progress);

  Index completed_steps() const { return completed_steps_; }

  // The loss before each completed step.
  std::vector<float> read_losses() const { return loss_history_.slice(0, completed_steps_).read(); }

 private:
  void check_loss();

  Adam adam_;
  Array<float> loss_history_;
  Step step_;
  Index completed_steps_ = 0;
  Adam::State checkpoint_state_;
  std::vector<float> checkpoint_losses_;
  std::optional<Stage> stage_;
};

}  // namespace skytape
