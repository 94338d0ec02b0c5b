#pragma once

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <memory_resource>
#include <utility>
#include <vector>

#include "autograd/tensor.h"

namespace skytape {

// During a Tape's lifetime, the ops on its context record their backward functions. Without one,
// each activation's memory is reused as soon as it is unreferenced.
class Tape {
 public:
  explicit Tape(Context& context);
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape() { context_.tape_ = nullptr; }

  // Overwrites the gradient of every leaf that the scalar `loss` depends on, and empties the tape.
  void backward(const Tensor& loss);

  // The same for the loss ⟨output, output_gradient⟩.
  void backward(const Tensor& output, const Tensor& output_gradient);

  // Returns the tensor that a backward function overwrites with its contribution to the gradient of
  // `input`. It is null, with null data(), if that gradient is not needed.
  Tensor gradient(const Tensor& input);

  // Whether an op on these inputs will be differentiated.
  static bool is_recording(std::initializer_list<Tensor> inputs) {
    return std::ranges::any_of(inputs, [](const Tensor& input) {
      return input.needs_gradient() && input.context().tape() != nullptr;
    });
  }

  // Records an op: `backward(tape, dy)` propagates the gradient of `output` to `inputs`.
  template <class Backward>
  static Tensor record(Tensor output, std::initializer_list<Tensor> inputs,
                       const Backward& backward) {
    if (!is_recording(inputs)) return output;
    Context& context = output.context();
    output.track_gradient({});
    context.tape()->nodes_.push_back(
        {output.slot_, output.shape(),
         std::allocate_shared<Backward>(context.get_host_allocator(), backward),
         [](void* closure, Tape& tape, const Tensor& dy) {
           (*static_cast<Backward*>(closure))(tape, dy);
         }});
    return output;
  }

 private:
  struct Node {
    std::shared_ptr<GradientSlot> slot;
    Shape shape;
    std::shared_ptr<void> closure;  // std::function would allocate on the heap
    void (*call)(void* closure, Tape& tape, const Tensor& dy);
  };
  struct PendingAccumulation {
    Array<float> total;
    Array<float> contribution;
  };

  void run_backward();

  Context& context_;
  std::pmr::vector<Node> nodes_;
  std::pmr::vector<PendingAccumulation> pending_;
  std::pmr::vector<std::shared_ptr<GradientSlot>> written_slots_;
};

}  // namespace skytape
