#include "ops/dense.h"

namespace skytape {

Tensor dense(const Tensor& x, const Layer& layer) {
  const Shape& weight = layer.weight.shape();
  layer.check_shapes("dense", {weight[0], x.shape()[-1]}, weight[0]);
  const Tensor y(x.context(), x.shape().with_dimension(-1, weight[0]));
  const DenseForward forward{.row_count = x.size() / weight[1],
                             .in_count = weight[1],
                             .out_count = weight[0],
                             .x = x.data(),
                             .weight = layer.weight.data(),
                             .bias = layer.bias.data(),
                             .y = y.data()};
  launch(x.context(), forward);
  return Tape::record(y, {x, layer.weight}, [=](Tape& tape, const Tensor& dy) {
    launch(x.context(),
           DenseBackward{forward, dy.data(), tape.gradient(x).data(), layer.get_gradient(tape)});
  });
}

}  // namespace skytape
