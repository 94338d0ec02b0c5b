#pragma once

// One suite for every device: a test in `Ops` runs once on each platform.

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "autograd/tape.h"
#include "base/random.h"

namespace skytape::testing {

struct Platform {
  std::string name;
  std::function<std::unique_ptr<Device>()> open;
};

// Defined by each test program.
std::vector<Platform> list_platforms();

using Doubles = std::vector<double>;
using Tensors = std::vector<Tensor>;

// An op, and the same formula in plain float64.
using Op = std::function<Tensor(const Tensors&)>;
using Reference = std::function<Doubles(const std::vector<Doubles>&)>;

inline constexpr double kFloat32Tolerance = 1e-5;
inline constexpr double kTf32Tolerance = 1e-3;

Doubles to_doubles(const Tensor& tensor);
double dot(const Doubles& a, const Doubles& b);

// ‖actual - expected‖ / ‖expected‖.
double relative_error(const Doubles& actual, const Doubles& expected);

// Returns the message of the Error that `work` throws, or an empty string if it succeeds.
template <class Error = std::exception>
std::string get_error_message(const auto& work) try {
  work();
  return "";
} catch (const Error& error) {
  return error.what();
}

inline double apply_leaky_relu(double x, double slope) { return x < 0 ? slope * x : x; }

class Ops : public ::testing::TestWithParam<Platform> {
 protected:
  Random make_random() { return Random(2024).make_stream(stream_count_++); }
  Tensor normal(const Shape& shape, float rms = 1);

  // Multiples of 1/8, plus `offset`. Tensor cores multiply these without rounding.
  Tensor make_quantised(const Shape& shape, float offset = 0);

  // Compares the op's values with the reference, and its gradient for each input with the
  // reference's central differences: with all inputs trained, then with each group of
  // `frozen` inputs excluded in turn.
  void check_op(const Tensors& inputs, const Op& op, const Reference& reference,
                const std::vector<std::vector<int>>& frozen = {});

  // ⟨Ax, y⟩ = ⟨x, Aᵀy⟩, where Aᵀ is the op's backward pass.
  void check_adjoint(const Shape& shape, const std::function<Tensor(const Tensor&)>& op);

  // The gradient of ⟨op(inputs), dy⟩ with respect to each input that is not frozen.
  std::vector<Doubles> compute_gradients(Tensors inputs, const Op& op, const Tensor& dy,
                                         const std::vector<int>& frozen = {});

  Context context{GetParam().open()};

 private:
  Index stream_count_ = 0;
};

}  // namespace skytape::testing
