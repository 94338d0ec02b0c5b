#include "ops/deconv.h"

#include <cmath>

#include "tests/runtime/op_checks.h"

namespace skytape::testing {
namespace {

constexpr float kSlope = 0.3F;

Index wrap_index(Index i, Index size) { return (i + size) % size; }

struct Stack {
  Index ring_count, length;
  std::vector<Index> channels;  // of the input, then of each layer's output
};

// Input i goes through tap k to output 4i + k - 2.
Doubles compute_stack_reference(const Stack& stack, const std::vector<Doubles>& inputs) {
  Doubles x = inputs[0];
  Index length = stack.length;
  for (std::size_t layer = 1; layer < stack.channels.size(); ++layer, length *= 4) {
    const Index in_channels = stack.channels[layer - 1];
    const Index out_channels = stack.channels[layer];
    const Doubles& weight = inputs[2 * layer - 1];
    Doubles y(stack.ring_count * 4 * length * out_channels);
    for (Index cell = 0; cell < stack.ring_count * length; ++cell) {
      for (Index tap = 0; tap < 8; ++tap) {
        const Index target =
            cell / length * 4 * length + wrap_index(cell % length * 4 + tap - 2, 4 * length);
        for (Index in = 0; in < in_channels; ++in) {
          for (Index out = 0; out < out_channels; ++out) {
            y[target * out_channels + out] +=
                x[cell * in_channels + in] * weight[(in * out_channels + out) * 8 + tap];
          }
        }
      }
    }
    const double slope = layer + 1 < stack.channels.size() ? kSlope : 1;
    for (Index i = 0; i < std::ssize(y); ++i) {
      y[i] = apply_leaky_relu(y[i] + inputs[2 * layer][i % out_channels], slope);
    }
    x = y;
  }
  return x;
}

Tensor run_stack(const Tensors& inputs) {
  std::vector<Layer> layers;
  for (std::size_t i = 1; i < inputs.size(); i += 2) layers.push_back({inputs[i], inputs[i + 1]});
  return deconv1d(inputs[0], layers, kSlope);
}

TEST_P(Ops, Deconv1dStacksMatchTheirFormula) {
  for (const Stack& stack : {Stack{1, 1, {1, 1}}, Stack{3, 5, {3, 2}}, Stack{37, 3, {5, 7, 3}},
                             Stack{301, 2, {4, 8, 8, 1}}, Stack{2, 1, {2, 3, 1, 2, 5, 1}},
                             Stack{3, 2, {19, 38, 38, 38, 1}}}) {
    SCOPED_TRACE(fmt::format("{} rings of {}", stack.ring_count, stack.length));
    Tensors inputs{normal({stack.ring_count, stack.length, stack.channels[0]})};
    std::vector<int> layers;
    for (std::size_t i = 1; i < stack.channels.size(); ++i) {
      const Index in = stack.channels[i - 1];
      inputs.push_back(normal({in, stack.channels[i], 8}, 1 / std::sqrt(static_cast<float>(in))));
      inputs.push_back(normal({stack.channels[i]}));
    }
    for (int i = 1; i < std::ssize(inputs); ++i) layers.push_back(i);
    check_op(inputs, run_stack, [&](const auto& in) { return compute_stack_reference(stack, in); },
             {{0}, layers});
  }
}

// The rows just above and below the image repeat its first and last.
Doubles compute_image_reference(const Shape& shape, Index out_channels, double slope,
                                const std::vector<Doubles>& inputs) {
  const Index height = shape[1], width = shape[2], in_channels = shape[3];
  Doubles y(shape[0] * 16 * height * width * out_channels);
  for (Index image = 0; image < shape[0]; ++image) {
    for (Index row = -1; row <= height; ++row) {
      for (Index i = 0; i < width * 64; ++i) {
        const Index column = i / 64, tap = i % 64;
        const Index out_row = 4 * row + tap / 8 - 2;
        if (out_row < 0 || out_row >= 4 * height) continue;
        const Index source =
            (image * height + std::clamp<Index>(row, 0, height - 1)) * width + column;
        const Index target = (image * 4 * height + out_row) * 4 * width +
                             wrap_index(4 * column + tap % 8 - 2, 4 * width);
        for (Index in = 0; in < in_channels; ++in) {
          for (Index out = 0; out < out_channels; ++out) {
            y[target * out_channels + out] += inputs[0][source * in_channels + in] *
                                              inputs[1][(in * out_channels + out) * 64 + tap];
          }
        }
      }
    }
  }
  for (Index i = 0; i < std::ssize(y); ++i) {
    y[i] = apply_leaky_relu(y[i] + inputs[2][i % out_channels], slope);
  }
  return y;
}

TEST_P(Ops, Deconv2dMatchesItsFormula) {
  struct Case {
    Shape shape;
    Index out_channels;
    float slope;
  };
  for (const Case& test :
       {Case{{1, 1, 1, 1}, 1, 1}, Case{{2, 3, 5, 3}, 2, kSlope}, Case{{1, 13, 19, 17}, 1, 1},
        Case{{3, 2, 2, 16}, 16, kSlope}, Case{{1, 4, 3, 35}, 5, kSlope}}) {
    SCOPED_TRACE(fmt::format("{} to {} channels", test.shape, test.out_channels));
    check_op(
        {normal(test.shape), normal({test.shape[3], test.out_channels, 8, 8}),
         normal({test.out_channels})},
        [&](const Tensors& in) { return deconv2d(in[0], {in[1], in[2]}, test.slope); },
        [&](const auto& in) {
          return compute_image_reference(test.shape, test.out_channels, test.slope, in);
        },
        {{0}, {1, 2}});
  }
}

TEST_P(Ops, DeconvolutionsPassTheAdjointIdentity) {
  const Tensor zero_bias = Tensor::zeros(context, {5});
  const Tensor weight_1d = normal({3, 5, 8});
  const Tensor weight_2d = normal({3, 5, 8, 8});
  check_adjoint({7, 3, 3}, [&](const Tensor& x) { return run_stack({x, weight_1d, zero_bias}); });
  check_adjoint({2, 3, 7, 3},
                [&](const Tensor& x) { return deconv2d(x, {weight_2d, zero_bias}, 1); });
}

TEST_P(Ops, DeconvolutionsRejectAWrongWeightShape) {
  EXPECT_THROW(run_stack({normal({2, 2, 3}), normal({4, 5, 8}), normal({5})}), InputError);
  EXPECT_THROW(deconv2d(normal({1, 2, 2, 3}), {normal({3, 5, 8}), normal({5})}, 1), InputError);
}

}  // namespace
}  // namespace skytape::testing
