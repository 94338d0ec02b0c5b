#pragma once

#include <memory>
#include <vector>

#include "autograd/array.h"
#include "autograd/shape.h"

namespace skytape {

// Accumulates a tensor's gradient during a backward pass.
struct GradientSlot {
  Array<float> values;
  bool is_written = false;
};

// A float array with a shape and, if it needs a gradient, a gradient slot.
class Tensor : public Array<float> {
 public:
  Tensor() = default;
  Tensor(Context& context, const Shape& shape) : Array(context, shape.size()), shape_(shape) {}
  Tensor(Array<float> values, const Shape& shape);
  Tensor(Context& context, const Shape& shape, const std::vector<float>& values)
      : Tensor(Array(context, values), shape) {}

  static Tensor zeros(Context& context, const Shape& shape);

  const Shape& shape() const { return shape_; }
  float item() const { return read().at(0); }

  // The same values and gradient under another shape.
  Tensor reshape(const Shape& shape) const;

  // A range of the first axis, with no gradient.
  Tensor slice_items(Index first, Index count) const;

  void fill(float value) const;
  void assign(const Tensor& source) const;
  void all_reduce_sum() const;

  // Makes this a leaf whose gradient Tape::backward writes to `storage`.
  void track_gradient(Array<float> storage);
  void stop_gradient() { slot_.reset(); }
  bool needs_gradient() const { return slot_ != nullptr; }
  Tensor gradient() const { return {slot_->values, shape_}; }

 private:
  friend class Tape;

  Shape shape_;
  std::shared_ptr<GradientSlot> slot_;
};

}  // namespace skytape
