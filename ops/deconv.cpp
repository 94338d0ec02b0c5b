#include "ops/deconv.h"

namespace skytape {

Tensor deconv1d(const Tensor& x, std::span<const Layer> layers, float slope) {
  require(x.shape().rank() == 3, "deconv1d: expected [rings, length, channels], got {}", x.shape());
  require(!layers.empty() && layers.size() <= kMaxDeconv1dLayers,
          "deconv1d: expected 1 to {} layers, got {}", kMaxDeconv1dLayers, layers.size());
  Deconv1dForward forward{
      .ring_count = x.shape()[0], .layer_count = static_cast<int>(layers.size()), .x = x.data()};
  std::array<Layer, kMaxDeconv1dLayers> saved_layers;
  Shape shape = x.shape();
  for (int i = 0; i < forward.layer_count; ++i) {
    const Layer& layer = saved_layers[i] = layers[i];
    const Index out_count = layer.weight.shape()[1];
    layer.check_shapes("deconv1d", {shape[2], out_count, kDeconvTapCount}, out_count);
    require(layer.weight.needs_gradient() == layers[0].weight.needs_gradient(),
            "deconv1d: the layers must be all trained or all frozen");
    const LeakyRelu activation{i + 1 < forward.layer_count ? slope : 1};
    forward.layers[i] = {shape[1],         shape[2], out_count, activation, layer.weight.data(),
                         layer.bias.data()};
    shape = {shape[0], shape[1] * kDeconvStride, out_count};
  }

  const Tensor y(x.context(), shape);
  forward.y = y.data();
  launch(x.context(), forward);
  return Tape::record(y, {x, layers[0].weight}, [=](Tape& tape, const Tensor& dy) {
    Deconv1dBackward backward{forward, dy.data(), tape.gradient(x).data(), {}};
    for (int i = 0; i < forward.layer_count; ++i) {
      backward.dlayers[i] = saved_layers[i].get_gradient(tape);
    }
    launch(x.context(), backward);
  });
}

Tensor deconv2d(const Tensor& x, const Layer& layer, float slope) {
  const Shape& shape = x.shape();
  require(shape.rank() == 4, "deconv2d: expected [batch, height, width, channels], got {}", shape);
  const Index out_count = layer.weight.shape()[1];
  layer.check_shapes("deconv2d", {shape[3], out_count, kDeconvTapCount, kDeconvTapCount},
                     out_count);
  const Tensor y(x.context(),
                 {shape[0], shape[1] * kDeconvStride, shape[2] * kDeconvStride, out_count});
  const Deconv2dForward forward{.batch_size = shape[0],
                                .height = shape[1],
                                .width = shape[2],
                                .in_count = shape[3],
                                .out_count = out_count,
                                .activation = {slope},
                                .x = x.data(),
                                .weight = layer.weight.data(),
                                .bias = layer.bias.data(),
                                .y = y.data()};
  launch(y.context(), forward);
  return Tape::record(y, {x, layer.weight}, [=](Tape& tape, const Tensor& dy) {
    launch(y.context(),
           Deconv2dBackward{forward, dy.data(), tape.gradient(x).data(), layer.get_gradient(tape)});
  });
}

}  // namespace skytape
