#include "ops/elementwise.h"

#include <complex>
#include <numbers>

#include "ops/channels.h"
#include "ops/fourier/fourier_filter.h"
#include "ops/solvers/smoothness.h"
#include "tests/runtime/op_checks.h"

namespace skytape::testing {
namespace {

// A reference whose output element i is formula(inputs, i).
template <class Formula>
Reference make_reference(Index size, const Formula& formula) {
  return [=](const std::vector<Doubles>& in) {
    Doubles y(size);
    for (Index i = 0; i < size; ++i) y[i] = formula(in, i);
    return y;
  };
}

const std::array kShapes{Shape{1, 1, 1}, Shape{3, 5, 7}, Shape{2, 67, 79}};

TEST_P(Ops, ArithmeticMatchesItsFormula) {
  for (const Shape& shape : kShapes) {
    check_op({normal(shape), normal(shape), normal(shape)},
             [](const Tensors& in) { return leaky_relu(in[0] + 2.5F * in[1], 0.25F) - in[2]; },
             make_reference(shape.size(),
                            [](auto& in, Index i) {
                              return apply_leaky_relu(in[0][i] + 2.5 * in[1][i], 0.25) - in[2][i];
                            }),
             {{0}, {1, 2}});
  }
}

TEST_P(Ops, TensorUsedTwiceGetsBothGradients) {
  check_op(
      {normal({3, 37})},
      [](const Tensors& in) {
        const Tensor hidden = leaky_relu(in[0], 0.5F);
        return (hidden + hidden) - 3 * in[0].reshape({111}).reshape({3, 37}) + hidden;
      },
      make_reference(111, [](auto& in, Index i) {
        return 3 * apply_leaky_relu(in[0][i], 0.5) - 3 * in[0][i];
      }));
}

TEST_P(Ops, BroadcastsMatchTheirFormulas) {
  for (const Shape& shape : kShapes) {
    const Index item_size = shape[1] * shape[2];
    const Tensor plane = normal({shape[1], shape[2]});
    const Tensor factors = normal({shape[0]});
    const auto apply_scaling = [&](const Tensor& x) {
      return scale_items(factors, multiply(plane, x));
    };
    check_op(
        {normal(shape)}, [&](const Tensors& in) { return apply_scaling(in[0]); },
        make_reference(shape.size(), [item_size, a = to_doubles(plane), b = to_doubles(factors)](
                                         auto& in, Index i) {
          return in[0][i] * a[i % item_size] * b[i / item_size];
        }));
    check_adjoint(shape, apply_scaling);

    const Tensor item_factors = normal(shape);
    check_op(
        {normal({shape[0], 2, shape[1], shape[2]})},
        [&](const Tensors& in) { return multiply_planes(item_factors, in[0]); },
        make_reference(2 * shape.size(),
                       [item_size, a = to_doubles(item_factors)](auto& in, Index i) {
                         return in[0][i] * a[i / (2 * item_size) * item_size + i % item_size];
                       }));
  }
}

TEST_P(Ops, ChannelsStackAndSplit) {
  for (const Shape& shape : kShapes) {
    const Index item_size = shape[1] * shape[2];
    const Tensor features = normal({shape[0], 2});
    check_op({normal(shape), normal(shape.append(3))},
             [&](const Tensors& in) { return stack_channels(std::array{in[0], features, in[1]}); },
             make_reference(6 * shape.size(),
                            [item_size, feature_values = to_doubles(features)](auto& in, Index i) {
                              const Index pixel = i / 6, channel = i % 6;
                              if (channel == 0) return in[0][pixel];
                              return channel < 3
                                         ? feature_values[pixel / item_size * 2 + channel - 1]
                                         : in[1][3 * pixel + channel - 3];
                            }),
             {{0}, {1}});
    check_op(
        {normal(shape.append(3))}, [](const Tensors& in) { return select_channel(in[0], 1); },
        make_reference(shape.size(), [](auto& in, Index i) { return in[0][3 * i + 1]; }));
  }
  EXPECT_THROW(stack_channels(std::array{normal({1, 2, 3}), normal({1, 3, 2})}), InputError);
}

TEST_P(Ops, VarianceLossMatchesItsFormula) {
  const Tensor error = normal({5, 37});
  const Tensor factors = make_quantised({5, 37}, 5);
  check_op(
      {normal({5, 37})}, [&](const Tensors& in) { return variance_loss(in[0], error, factors); },
      make_reference(1, [e = to_doubles(error), w = to_doubles(factors)](auto& in, Index) {
        double sum = 0;
        for (Index i = 0; i < 185; ++i) sum += w[i] * (in[0][i] + e[i] * e[i] / std::exp(in[0][i]));
        return sum / 185;
      }));
}

TEST_P(Ops, ReductionsMatchTheirFormulas) {
  for (const Shape& shape : {Shape{3, 35}, Shape{2, 20011}, Shape{301, 2}}) {
    const auto compute_centred = [&](const std::vector<Doubles>& in) {
      Doubles y = in[0];
      for (auto row = y.begin(); row != y.end(); row += shape[1]) {
        const double mean =
            std::accumulate(row, row + shape[1], 0.0) / static_cast<double>(shape[1]);
        std::for_each_n(row, shape[1], [&](double& value) { value -= mean; });
      }
      return y;
    };
    check_op(
        {normal(shape)}, [](const Tensors& in) { return subtract_item_means(in[0]); },
        compute_centred);
    check_adjoint(shape, subtract_item_means);
  }
  for (const Index size : {1, 35, 301}) {
    check_op(
        {normal({size})}, [](const Tensors& in) { return mean_square(in[0]); },
        make_reference(
            1, [=](auto& in, Index) { return dot(in[0], in[0]) / static_cast<double>(size); }));
  }
}

TEST_P(Ops, RoughnessMatchesItsFormula) {
  for (const Shape& shape : {Shape{1, 3}, Shape{5, 7}, Shape{2, 67}, Shape{3, 2}, Shape{3, 1}}) {
    const Index column_count = shape[1];
    const auto compute_penalty = [&](const std::vector<Doubles>& in) {
      const Doubles& x = in[0];
      Doubles means(shape[0]);
      for (Index i = 0; i < shape.size(); ++i) {
        means[i / column_count] += x[i] / static_cast<double>(column_count);
      }
      double sum = 5 * dot(means, means);
      for (Index i = 0; i < shape.size(); ++i) {
        const Index row = i / column_count;
        sum += 7 * square(x[i] - means[row]);
        sum += 2 * square(x[row * column_count + (i + 1) % column_count] - x[i]);
        if (row > 0) sum += 3 * square(x[i] - means[row] - x[i - column_count] + means[row - 1]);
      }
      return Doubles{sum};
    };
    check_op(
        {normal(shape)}, [](const Tensors& in) { return compute_roughness(in[0], {2, 3, 5, 7}); },
        compute_penalty);
  }
}

TEST_P(Ops, LongSumsKeepTheirPrecision) {
  const Tensor x(context, {300007});
  x.fill(0.1F);
  EXPECT_FLOAT_EQ(mean_square(x).item(), 0.1F * 0.1F);
}

TEST_P(Ops, ElementwiseOpsRejectMismatchedShapes) {
  EXPECT_THROW(normal({2, 3}) + normal({3, 2}), InputError);
  EXPECT_THROW(multiply(normal({2}), normal({2, 3})), InputError);
  EXPECT_THROW(scale_items(normal({3}), normal({2, 3})), InputError);
}

using Complex = std::complex<double>;

// Neither even nor Hermitian, so that no symmetry hides an error.
Complex compute_response(Frequency f) {
  return {1 + f.x - 2 * f.y * f.y, 0.5 + 3 * f.x * f.y + f.y};
}

Complex compute_plane_wave(Index mode, Index pixel, Index height, Index width) {
  const Index y = pixel / width;
  const double cycles = compute_frequency(mode / width, height) * static_cast<double>(y) +
                        compute_frequency(mode % width, width) * static_cast<double>(pixel % width);
  return std::polar(1.0, 2 * std::numbers::pi * cycles);
}

Doubles filter_by_direct_dft(const Doubles& x, const Shape& shape, Index plane_count) {
  const Index height = shape[1], width = shape[2], size = height * width;
  Doubles y(shape.size() * plane_count);
  for (Index image = 0; image < shape[0]; ++image) {
    for (Index mode = 0; mode < size; ++mode) {
      Complex amplitude = 0;
      for (Index i = 0; i < size; ++i) {
        amplitude += x[image * size + i] * std::conj(compute_plane_wave(mode, i, height, width));
      }
      amplitude *= compute_response({compute_frequency(mode / width, height),
                                     compute_frequency(mode % width, width)}) /
                   static_cast<double>(size);
      for (Index i = 0; i < size; ++i) {
        const Complex value = amplitude * compute_plane_wave(mode, i, height, width);
        y[image * plane_count * size + i] += value.real();
        if (plane_count == 2) y[(image * plane_count + 1) * size + i] += value.imag();
      }
    }
  }
  return y;
}

TEST_P(Ops, FourierFilterMatchesADirectTransform) {
  for (const Shape& shape : {Shape{1, 2, 2}, Shape{3, 5, 7}, Shape{2, 6, 9}, Shape{1, 7, 18}}) {
    for (const Index plane_count : {1, 2}) {
      SCOPED_TRACE(fmt::format("{} to {} planes", shape, plane_count));
      const FourierFilter filter(context, shape[1], shape[2], plane_count, compute_response);
      check_op(
          {normal(shape)}, [&](const Tensors& in) { return filter(in[0]); },
          [&](const auto& in) { return filter_by_direct_dft(in[0], shape, plane_count); });
      check_adjoint(filter(normal(shape)).shape(),
                    [&](const Tensor& y) { return filter.apply_transposed(y); });
    }
  }
}

TEST_P(Ops, ModesKeepInnerProductsAndGiveTheSameImages) {
  for (const Shape& shape : {Shape{1, 5, 7}, Shape{2, 6, 8}}) {
    const FourierFilter filter(context, shape[1], shape[2], 2, compute_response);
    const Tensor a = normal({shape[0], 2, shape[1], shape[2]});
    const Tensor image = filter.apply_transposed(a), modes = filter.project_to_modes(a);
    EXPECT_LT(relative_error(to_doubles(filter.apply_to_modes(modes)), to_doubles(filter(image))),
              kFloat32Tolerance);
    const double factor = static_cast<double>(shape[1] * shape[2]) / 2;
    EXPECT_NEAR(
        dot(to_doubles(modes), to_doubles(modes)) / dot(to_doubles(image), to_doubles(image)),
        factor, 1e-3);
  }
}

TEST_P(Ops, FourierFilterShiftsLargeUnalignedImages) {
  constexpr Index kHeight = 75, kWidth = 96;
  const FourierFilter shift(context, kHeight, kWidth, 1, [](Frequency f) {
    return std::polar(1.0, 2 * std::numbers::pi * (f.y + 3 * f.x));
  });
  const Shape shape{2, kHeight, kWidth};
  const Tensor x(normal({shape.size() + 1}).slice(1, shape.size()), shape);
  const Reference shifted = make_reference(shape.size(), [](auto& in, Index i) {
    const Index row = i / kWidth;
    return in[0][(row - row % kHeight + (row + 1) % kHeight) * kWidth + (i + 3) % kWidth];
  });
  check_op({x}, [&](const Tensors& in) { return shift(in[0]); }, shifted);
  check_adjoint(shape, shift);
}

}  // namespace
}  // namespace skytape::testing
