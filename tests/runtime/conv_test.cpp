#include "ops/conv.h"

#include "ops/dense.h"
#include "tests/runtime/op_checks.h"

namespace skytape::testing {
namespace {

struct Conv {
  Index batch, height, width;  // of the output
  Index x_channels, skip_channels, out_channels;
  Resample resample;
  float slope;

  Index in_channels() const { return x_channels + skip_channels; }
  Shape get_x_shape() const {
    return {batch, get_stored_length(height, resample), get_stored_length(width, resample),
            x_channels};
  }
  Shape get_skip_shape() const { return {batch, height, width, skip_channels}; }
  Shape get_weight_shape() const { return {out_channels, in_channels(), 3, 3}; }

  // Inputs are x, weight, bias and optionally skip.
  Tensor operator()(const Tensors& in) const {
    return conv3x3({in[0], resample, skip_channels > 0 ? in[3] : Tensor()}, {in[1], in[2]}, slope);
  }

  double read_input(const std::vector<Doubles>& in, Index image, Index y, Index x,
                    Index channel) const {
    if (y < 0 || y >= height || x < 0 || x >= width) return 0;
    if (channel >= x_channels) {
      return in[3][((image * height + y) * width + x) * skip_channels + channel - x_channels];
    }
    const auto read_x = [&](Index row, Index column) {
      return in[0][((image * get_stored_length(height, resample) + row) *
                        get_stored_length(width, resample) +
                    column) *
                       x_channels +
                   channel];
    };
    if (resample == Resample::kNone) return read_x(y, x);
    if (resample == Resample::kUpsample) return read_x(y / 2, x / 2);
    return (read_x(2 * y, 2 * x) + read_x(2 * y, 2 * x + 1) + read_x(2 * y + 1, 2 * x) +
            read_x(2 * y + 1, 2 * x + 1)) /
           4;
  }

  Doubles operator()(const std::vector<Doubles>& in) const {
    Doubles y;
    Doubles patch(9 * in_channels());
    for (Index pixel = 0; pixel < batch * height * width; ++pixel) {
      for (Index i = 0; i < 9 * in_channels(); ++i) {
        patch[i] = read_input(in, pixel / width / height, pixel / width % height + i % 9 / 3 - 1,
                              pixel % width + i % 3 - 1, i / 9);
      }
      for (Index out = 0; out < out_channels; ++out) {
        y.push_back(apply_leaky_relu(
            std::inner_product(patch.begin(), patch.end(), in[1].begin() + out * 9 * in_channels(),
                               in[2][out]),
            slope));
      }
    }
    return y;
  }
};

TEST_P(Ops, ConvolutionMatchesItsFormula) {
  using enum Resample;
  for (const Conv& conv :
       {Conv{1, 1, 1, 1, 0, 1, kNone, 1}, Conv{2, 11, 19, 3, 0, 16, kNone, 0},
        Conv{1, 5, 7, 17, 0, 35, kNone, 0.25F}, Conv{2, 9, 5, 16, 0, 32, kPool, 0},
        Conv{1, 3, 17, 5, 2, 7, kPool, 0.25F}, Conv{1, 10, 18, 12, 8, 4, kUpsample, 0},
        Conv{3, 6, 2, 7, 13, 3, kUpsample, 0.25F}, Conv{1, 4, 6, 32, 36, 68, kUpsample, 0},
        Conv{1, 35, 37, 2, 1, 2, kNone, 0}}) {
    SCOPED_TRACE(fmt::format("{} through {}", conv.get_x_shape(), conv.get_weight_shape()));
    // The offset in the bias keeps every sum away from zero, where the ReLU has no derivative.
    Tensors inputs{make_quantised(conv.get_x_shape()), make_quantised(conv.get_weight_shape()),
                   make_quantised({conv.out_channels}, 0x1p-9F)};
    if (conv.skip_channels > 0) inputs.push_back(make_quantised(conv.get_skip_shape()));
    check_op(inputs, conv, conv, {{0}, {1, 2}});
  }
}

TEST_P(Ops, ConvolutionKeepsItsStatedPrecision) {
  const Conv conv{1, 6, 10, 24, 8, 16, Resample::kUpsample, 1};
  const Tensors inputs{normal(conv.get_x_shape()), normal(conv.get_weight_shape()),
                       normal({conv.out_channels}), normal(conv.get_skip_shape())};
  const std::vector<Doubles> values(std::from_range, inputs | std::views::transform(to_doubles));
  const double tolerance = context.is_cpu() ? kFloat32Tolerance : kTf32Tolerance;
  const Tensor y = conv(inputs);
  EXPECT_LT(relative_error(to_doubles(y), conv(values)), tolerance);

  // Without an activation the op is linear in each input, so a unit finite difference is exact.
  const Tensor dy = normal(y.shape());
  const std::vector<Doubles> actual = compute_gradients(inputs, conv, dy);
  const double baseline = dot(conv(values), to_doubles(dy));
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    Doubles sampled, expected;
    for (std::size_t i = 0; i < values[input].size(); i += values[input].size() / 16 | 1U) {
      std::vector<Doubles> perturbed = values;
      perturbed[input][i] += 1;
      expected.push_back(dot(conv(perturbed), to_doubles(dy)) - baseline);
      sampled.push_back(actual[input][i]);
    }
    EXPECT_LT(relative_error(sampled, expected), tolerance) << "gradient of input " << input;
  }
}

TEST_P(Ops, ConvolutionPassesTheAdjointIdentity) {
  const Layer layer{make_quantised({5, 3, 3, 3}), Tensor::zeros(context, {5})};
  for (const Resample resample : {Resample::kNone, Resample::kPool, Resample::kUpsample}) {
    check_adjoint({2, 6, 10, 3},
                  [&](const Tensor& x) { return conv3x3({x, resample, {}}, layer, 1); });
  }
}

TEST_P(Ops, ConvolutionRejectsMismatchedShapes) {
  const Layer layer{normal({5, 3, 3, 3}), normal({5})};
  EXPECT_THROW(conv3x3({normal({1, 4, 4, 2})}, layer), InputError);
  EXPECT_THROW(conv3x3(make_pooled_input(normal({1, 5, 4, 3})), layer), InputError);
  EXPECT_THROW(conv3x3(make_upsampled_input(normal({1, 2, 2, 1}), normal({1, 4, 5, 2})), layer),
               InputError);
}

TEST_P(Ops, DenseMatchesItsFormula) {
  for (const Shape& dimensions : {Shape{1, 1, 1}, Shape{3, 5, 7}, Shape{1, 1, 301},
                                  Shape{1237, 16, 1}, Shape{67, 35, 69}, Shape{301, 7, 3}}) {
    SCOPED_TRACE(fmt::format("rows, in, out = {}", dimensions));
    const Index row_count = dimensions[0], in_channels = dimensions[1],
                out_channels = dimensions[2];
    const auto reference = [&](const std::vector<Doubles>& in) {
      Doubles y(row_count * out_channels);
      for (Index i = 0; i < row_count * out_channels; ++i) {
        const auto x = in[0].begin() + i / out_channels * in_channels;
        y[i] =
            std::inner_product(x, x + in_channels, in[1].begin() + i % out_channels * in_channels,
                               in[2][i % out_channels]);
      }
      return y;
    };
    check_op({normal({row_count, in_channels}), normal({out_channels, in_channels}),
              normal({out_channels})},
             [](const Tensors& in) { return dense(in[0], {in[1], in[2]}); }, reference,
             {{0}, {1, 2}});
    const Layer linear{normal({out_channels, in_channels}), Tensor::zeros(context, {out_channels})};
    check_adjoint({row_count, in_channels}, [&](const Tensor& x) { return dense(x, linear); });
  }
}

}  // namespace
}  // namespace skytape::testing
