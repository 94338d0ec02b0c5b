#pragma once

#include "autograd/tape.h"

namespace skytape {

// `apply` sets y = Ax and `adjoint` sets x = Aᵀy, which is also the backward pass.
template <class Op>
concept LinearOp = requires(const Op op, const Tensor x, const Tensor y) {
  op.apply(x, y);
  op.adjoint(y, x);
};

template <LinearOp Op>
Tensor apply_linear(const Op& op, const Tensor& x, const Shape& output_shape) {
  const Tensor y(x.context(), output_shape);
  op.apply(x, y);
  return Tape::record(y, {x},
                      [op, x](Tape& tape, const Tensor& dy) { op.adjoint(dy, tape.gradient(x)); });
}

template <LinearOp Op>
struct Transposed {
  Op op;
  void apply(const Tensor& x, const Tensor& y) const { op.adjoint(x, y); }
  void adjoint(const Tensor& y, const Tensor& x) const { op.apply(y, x); }
};

// Wraps a self-adjoint function as a LinearOp.
template <class Function>
struct Symmetric {
  Function function;
  void apply(const Tensor& x, const Tensor& y) const { function(x, y); }
  void adjoint(const Tensor& y, const Tensor& x) const { function(y, x); }
};

template <class Function>
Tensor apply_symmetric(const Tensor& x, const Function& function) {
  return apply_linear(Symmetric<Function>{function}, x, x.shape());
}

}  // namespace skytape
