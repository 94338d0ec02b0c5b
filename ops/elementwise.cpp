#include "ops/elementwise.h"

#include "autograd/functors.h"
#include "ops/elementwise_functors.h"
#include "ops/linear.h"

namespace skytape {
namespace {

Extent get_item_extent(const Tensor& x) { return {x.shape()[0], x.size() / x.shape()[0]}; }

void scale_into(float factor, const Tensor& x, const Tensor& y) {
  if (y) for_each(x.context(), x.size(), Scale{factor, x.data(), y.data()});
}

Tensor add_scaled(const Tensor& a, float factor, const Tensor& b) {
  require(a.shape() == b.shape(), "add: expected equal shapes, got {} and {}", a.shape(),
          b.shape());
  const Tensor y(a.context(), a.shape());
  for_each(a.context(), a.size(), AddScaled{a.data(), factor, b.data(), y.data()});
  return Tape::record(y, {a, b}, [=](Tape& tape, const Tensor& dy) {
    scale_into(1, dy, tape.gradient(a));
    scale_into(factor, dy, tape.gradient(b));
  });
}

}  // namespace

Tensor operator+(const Tensor& a, const Tensor& b) { return add_scaled(a, 1, b); }
Tensor operator-(const Tensor& a, const Tensor& b) { return add_scaled(a, -1, b); }

Tensor operator*(float factor, const Tensor& x) {
  return apply_symmetric(x,
                         [=](const Tensor& in, const Tensor& out) { scale_into(factor, in, out); });
}

Tensor leaky_relu(const Tensor& x, float slope) {
  const Tensor y(x.context(), x.shape());
  for_each(x.context(), x.size(), Activate{{slope}, x.data(), y.data()});
  return Tape::record(y, {x}, [=](Tape& tape, const Tensor& dy) {
    for_each(x.context(), x.size(),
             ActivateBackward{{slope}, y.data(), dy.data(), tape.gradient(x).data()});
  });
}

Tensor multiply(const Tensor& factors, const Tensor& x) {
  const Shape& factor_shape = factors.shape();
  require(factor_shape.rank() <= x.shape().rank() &&
              std::equal(factor_shape.begin(), factor_shape.end(),
                         x.shape().end() - factor_shape.rank()),
          "multiply: expected a shape that ends in {}, got {}", factor_shape, x.shape());
  return apply_symmetric(x, [=](const Tensor& in, const Tensor& out) {
    for_each(in.context(), {in.size() / factors.size(), factors.size()},
             ScaleColumns{factors.data(), in.data(), out.data()});
  });
}

Tensor multiply_planes(const Tensor& factors, const Tensor& x) {
  const Shape& shape = x.shape();
  const Index factor_count = factors.shape()[0];
  require(shape.rank() == 4 && factors.shape() == Shape{factor_count, shape[2], shape[3]} &&
              shape[0] % factor_count == 0,
          "multiply_planes: expected [g, h, w] and [n, planes, h, w], got {} and {}",
          factors.shape(), shape);
  return apply_symmetric(x, [=](const Tensor& in, const Tensor& out) {
    const Index pixel_count = shape[2] * shape[3];
    for_each(
        in.context(), {shape[0] * shape[1], pixel_count},
        ScalePlanes{factors.data(), factor_count, shape[1], pixel_count, in.data(), out.data()});
  });
}

Tensor scale_items(const Tensor& factors, const Tensor& x) {
  require(factors.size() == x.shape()[0], "scale_items: expected a factor per item of {}, got {}",
          x.shape(), factors.shape());
  return apply_symmetric(x, [=](const Tensor& in, const Tensor& out) {
    for_each(in.context(), get_item_extent(in), ScaleRows{factors.data(), in.data(), out.data()});
  });
}

Tensor divide_items(const Tensor& x, const Tensor& divisors) {
  const Tensor y(x.context(), x.shape());
  for_each(x.context(), get_item_extent(x), DivideRows{divisors.data(), x.data(), y.data()});
  return y;
}

Tensor compute_square_root(const Tensor& x) {
  const Tensor y(x.context(), x.shape());
  for_each(x.context(), x.size(), SquareRoot{x.data(), y.data()});
  return y;
}

Tensor repeat_items(const Tensor& x, Index item_count) {
  if (item_count == x.shape()[0]) return x;
  const Tensor y(x.context(), x.shape().with_dimension(0, item_count));
  for_each(x.context(), get_item_extent(y),
           RepeatRows{x.shape()[0], get_item_extent(x).columns, x.data(), y.data()});
  return y;
}

Tensor resize_about_centre(const Tensor& x, Index height, Index width) {
  const Tensor y(x.context(), x.shape().with_dimension(-2, height).with_dimension(-1, width));
  for_each(x.context(), {y.size() / width, width},
           ResizeAboutCentre{x.shape()[-2], x.shape()[-1], height, width, x.data(), y.data()});
  return y;
}

Tensor compute_item_means(const Tensor& x) {
  const Extent extent = get_item_extent(x);
  const Tensor means(x.context(), {extent.rows});
  sum_rows(x.context(), extent, LoadValue{x.data()}, 1 / static_cast<float>(extent.columns),
           means.data());
  return means;
}

Tensor subtract_item_means(const Tensor& x) {
  return apply_symmetric(x, [](const Tensor& in, const Tensor& out) {
    const Tensor means = compute_item_means(in);
    for_each(in.context(), get_item_extent(in),
             SubtractFromRows{means.data(), in.data(), out.data()});
  });
}

Tensor variance_loss(const Tensor& log_variance, const Tensor& error, const Tensor& factors) {
  const Tensor& x = log_variance;
  require(x.shape() == error.shape() && x.shape() == factors.shape(),
          "variance_loss: expected equal shapes, got {}, {} and {}", x.shape(), error.shape(),
          factors.shape());
  const float scale = 1 / static_cast<float>(x.size());
  const Tensor y(x.context(), {1});
  sum_rows(x.context(), x.size(), VarianceLoss{x.data(), error.data(), factors.data()}, scale,
           y.data());
  return Tape::record(y, {x}, [=](Tape& tape, const Tensor& dy) {
    for_each(
        x.context(), x.size(),
        VarianceLossBackward{
            {x.data(), error.data(), factors.data()}, scale, dy.data(), tape.gradient(x).data()});
  });
}

Tensor mean_square(const Tensor& x) {
  const float scale = 1 / static_cast<float>(x.size());
  const Tensor y(x.context(), {1});
  sum_rows(x.context(), x.size(), DotTerm{x.data(), x.data()}, scale, y.data());
  return Tape::record(y, {x}, [=](Tape& tape, const Tensor& dy) {
    for_each(x.context(), x.size(),
             ScaleByScalar{2 * scale, dy.data(), x.data(), tape.gradient(x).data()});
  });
}

}  // namespace skytape
