#include "tests/runtime/op_checks.h"

#include <cmath>
#include <limits>
#include <numeric>

namespace skytape::testing {
namespace {

double norm(const Doubles& x) { return std::sqrt(dot(x, x)); }

// The directional derivative of ⟨reference, dy⟩ with respect to one input.
double central_difference(const Reference& reference, const std::vector<Doubles>& inputs,
                          std::size_t input_index, const Doubles& direction, const Doubles& dy) {
  constexpr double kStep = 1e-8;  // too small to change the sign of a ReLU's input
  const auto evaluate = [&](double step) {
    std::vector<Doubles> shifted = inputs;
    for (std::size_t i = 0; i < direction.size(); ++i) {
      shifted[input_index][i] += step * direction[i];
    }
    return reference(shifted);
  };
  Doubles difference = evaluate(kStep);
  std::ranges::transform(difference, evaluate(-kStep), difference.begin(), std::minus());
  return dot(difference, dy) / (2 * kStep);
}

}  // namespace

Doubles to_doubles(const Tensor& tensor) {
  const std::vector<float> values = tensor.read();
  return {values.begin(), values.end()};
}

double dot(const Doubles& a, const Doubles& b) {
  EXPECT_EQ(a.size(), b.size());
  return a.size() == b.size() ? std::inner_product(a.begin(), a.end(), b.begin(), 0.0) : NAN;
}

double relative_error(const Doubles& actual, const Doubles& expected) {
  if (actual.size() != expected.size()) return INFINITY;
  Doubles error(actual.size());
  std::ranges::transform(actual, expected, error.begin(), std::minus());
  return norm(error) / std::max(norm(expected), std::numeric_limits<double>::min());
}

Tensor Ops::normal(const Shape& shape, float rms) {
  const Random random = make_random();
  std::vector<float> values(shape.size());
  for (Index i = 0; i < shape.size(); ++i) values[i] = rms * random.normal(i);
  return {context, shape, values};
}

Tensor Ops::make_quantised(const Shape& shape, float offset) {
  std::vector<float> values = normal(shape).read();
  for (float& value : values) value = (2 * std::floor(4 * value) + 1) / 8 + offset;
  return {context, shape, values};
}

std::vector<Doubles> Ops::compute_gradients(Tensors inputs, const Op& op, const Tensor& dy,
                                            const std::vector<int>& frozen) {
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (std::ranges::contains(frozen, i)) continue;
    inputs[i].track_gradient(Array<float>(context, inputs[i].size()));
    inputs[i].gradient().fill(NAN);  // a backward pass must overwrite, not add
  }
  Tape tape(context);
  tape.backward(op(inputs), dy);
  std::vector<Doubles> results;
  for (const Tensor& input : inputs) {
    results.push_back(input.needs_gradient() ? to_doubles(input.gradient()) : Doubles());
  }
  return results;
}

void Ops::check_op(const Tensors& inputs, const Op& op, const Reference& reference,
                   const std::vector<std::vector<int>>& frozen) {
  const std::vector<Doubles> values(std::from_range, inputs | std::views::transform(to_doubles));
  const Tensor y = op(inputs);
  ASSERT_LT(relative_error(to_doubles(y), reference(values)), kFloat32Tolerance) << "values";

  const Tensor dy = make_quantised(y.shape());
  const std::vector<Doubles> full_gradients = compute_gradients(inputs, op, dy);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    // Along a direction of unit normals, each element's error contributes with a weight near 1.
    const Doubles direction = to_doubles(normal(inputs[i].shape()));
    EXPECT_NEAR(dot(full_gradients[i], direction),
                central_difference(reference, values, i, direction, to_doubles(dy)),
                kFloat32Tolerance * norm(full_gradients[i]))
        << "gradient of input " << i;
  }
  for (const std::vector<int>& group : frozen) {
    const std::vector<Doubles> partial_gradients = compute_gradients(inputs, op, dy, group);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (partial_gradients[i].empty()) continue;
      EXPECT_LT(relative_error(partial_gradients[i], full_gradients[i]), kFloat32Tolerance)
          << "gradient of input " << i << " with input " << group[0] << " frozen";
    }
  }
}

void Ops::check_adjoint(const Shape& shape, const std::function<Tensor(const Tensor&)>& op) {
  const Tensor x = make_quantised(shape);
  const Tensor image = op(x);
  const Tensor y = make_quantised(image.shape());
  const Doubles adjoint =
      compute_gradients({x}, [&](const Tensors& in) { return op(in[0]); }, y)[0];
  EXPECT_NEAR(dot(to_doubles(image), to_doubles(y)), dot(to_doubles(x), adjoint),
              kFloat32Tolerance * norm(to_doubles(image)));
}

INSTANTIATE_TEST_SUITE_P(On, Ops, ::testing::ValuesIn(list_platforms()),
                         [](const auto& instance) { return instance.param.name; });

}  // namespace skytape::testing
