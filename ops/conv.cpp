#include "ops/conv.h"

namespace skytape {
namespace {

Shape get_resampled_shape(const Shape& x, Resample resample) {
  require(x.rank() == 4, "conv3x3: expected [batch, height, width, channels], got {}", x);
  if (resample == Resample::kNone) return x;
  if (resample == Resample::kUpsample) return {x[0], x[1] * 2, x[2] * 2, x[3]};
  require(x[1] % 2 == 0 && x[2] % 2 == 0, "conv3x3: pooling needs an even height and width, got {}",
          x);
  return {x[0], x[1] / 2, x[2] / 2, x[3]};
}

}  // namespace

Tensor conv3x3(const ConvInput& input, const Layer& layer, float slope) {
  const Tensor& x = input.x;
  const Tensor& skip = input.skip;
  const Shape shape = get_resampled_shape(x.shape(), input.resample);
  const Index skip_channels = skip ? skip.shape()[-1] : 0;
  require(!skip || skip.shape() == shape.with_dimension(3, skip_channels),
          "conv3x3: skip shape {} does not match input shape {}", skip.shape(), shape);
  const Index out_channels = layer.weight.shape()[0];
  layer.check_shapes("conv3x3", {out_channels, shape[3] + skip_channels, 3, 3}, out_channels);

  const Tensor y(x.context(), shape.with_dimension(3, out_channels));
  const ConvForward forward{.batch_size = shape[0],
                            .height = shape[1],
                            .width = shape[2],
                            .x_channels = shape[3],
                            .skip_channels = skip_channels,
                            .out_channels = out_channels,
                            .resample = input.resample,
                            .activation = {slope},
                            .x = x.data(),
                            .skip = skip.data(),
                            .weight = layer.weight.data(),
                            .bias = layer.bias.data(),
                            .y = y.data()};
  launch(y.context(), forward);
  return Tape::record(y, {x, skip, layer.weight}, [=](Tape& tape, const Tensor& dy) {
    launch(y.context(), ConvBackward{forward, dy.data(), tape.gradient(x).data(),
                                     tape.gradient(skip).data(), layer.get_gradient(tape)});
  });
}

}  // namespace skytape
