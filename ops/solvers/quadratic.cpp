#include "ops/solvers/quadratic.h"

#include "autograd/launch.h"
#include "autograd/tape.h"
#include "ops/solvers/quadratic_functors.h"

namespace skytape {

Tensor Quadratic::operator()(const Tensor& x) const {
  require(x.size() == rhs.size(), "quadratic: expected shape {}, got {}", rhs.shape(), x.shape());
  Tensor detached = x;
  detached.stop_gradient();
  const Tensor product = matrix(detached);
  const Tensor loss(x.context(), {1});
  const double bias = constant / static_cast<double>(x.size());
  sum_rows(x.context(), x.size(), QuadraticTerm{x.data(), product.data(), rhs.data(), bias}, 1,
           loss.data());
  return Tape::record(loss, {x}, [x, product, saved_rhs = rhs](Tape& tape, const Tensor& dy) {
    for_each(
        x.context(), x.size(),
        QuadraticBackward{product.data(), saved_rhs.data(), dy.data(), tape.gradient(x).data()});
  });
}

}  // namespace skytape
