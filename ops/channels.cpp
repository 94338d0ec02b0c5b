#include "ops/channels.h"

#include "autograd/tape.h"
#include "ops/channel_functors.h"

namespace skytape {

Tensor stack_channels(std::span<const Tensor> inputs) {
  require(!inputs.empty() && inputs.size() <= StackChannels::kMaxInputs &&
              inputs[0].shape().rank() >= 3,
          "stack_channels: expected 1 to {} inputs, starting with an image, got {}",
          StackChannels::kMaxInputs, inputs.size());
  const Shape image_shape{inputs[0].shape()[0], inputs[0].shape()[1], inputs[0].shape()[2]};
  std::array<Tensor, StackChannels::kMaxInputs> saved;
  StackChannels functor{};
  for (const Tensor& input : inputs) {
    const Shape& shape = input.shape();
    const bool is_uniform = shape.rank() == 2;
    require(
        shape.rank() >= 2 && std::equal(image_shape.begin(),
                                        image_shape.begin() + (is_uniform ? 1 : 3), shape.begin()),
        "stack_channels: input shape {} does not match image shape {}", shape, image_shape);
    const Index channel_count = shape.rank() == 3 ? 1 : shape[-1];
    saved[functor.input_count] = input;
    functor.inputs[functor.input_count++] = {input.data(), channel_count, is_uniform};
    functor.channel_count += channel_count;
  }
  const Tensor y(inputs[0].context(), image_shape.append(functor.channel_count));
  functor.y = y.data();
  for_each(y.context(), {image_shape[0], image_shape[1] * image_shape[2]}, functor);
  return Tape::record(
      y, {saved[0], saved[1], saved[2], saved[3], saved[4], saved[5]},
      [=](Tape& tape, const Tensor& dy) {
        for (Index p = 0, first = 0; p < functor.input_count;
             first += functor.inputs[p++].channel_count) {
          if (functor.inputs[p].is_uniform || !saved[p].needs_gradient()) continue;
          for_each(dy.context(), image_shape.size(),
                   SelectChannels{dy.data(), functor.channel_count, first,
                                  functor.inputs[p].channel_count, tape.gradient(saved[p]).data()});
        }
      });
}

Tensor stack_planes(std::initializer_list<Tensor> planes) {
  const Shape& shape = planes.begin()->shape();
  const Index pixel_count = shape[1] * shape[2];
  Tensor y(planes.begin()->context(), {shape[0], std::ssize(planes), shape[1], shape[2]});
  for (Index offset = 0; const Tensor& plane : planes) {
    require(plane.shape() == shape, "stack_planes: expected {}, got {}", shape, plane.shape());
    for_each(y.context(), {shape[0], pixel_count},
             CopyStridedRows{plane.data(), y.size() / shape[0], y.data() + offset});
    offset += pixel_count;
  }
  return y;
}

Tensor select_channel(const Tensor& x, Index channel) {
  const Shape& shape = x.shape();
  require(shape.rank() == 4 && channel >= 0 && channel < shape[3],
          "select_channel: shape {} has no channel {}", shape, channel);
  const Tensor y(x.context(), {shape[0], shape[1], shape[2]});
  for_each(x.context(), y.size(), SelectChannels{x.data(), shape[3], channel, 1, y.data()});
  return Tape::record(y, {x}, [=](Tape& tape, const Tensor& dy) {
    for_each(x.context(), dy.size(),
             ScatterChannel{dy.data(), shape[3], channel, tape.gradient(x).data()});
  });
}

}  // namespace skytape
