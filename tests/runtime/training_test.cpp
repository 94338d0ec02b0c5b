#include <cmath>
#include <numbers>

#include "autograd/trainer.h"
#include "models/decoder.h"
#include "models/denoiser.h"
#include "ops/channels.h"
#include "ops/elementwise.h"
#include "ops/noise.h"
#include "ops/segments/crossing_matrix.h"
#include "ops/solvers/conjugate_gradients.h"
#include "ops/solvers/quadratic.h"
#include "tests/runtime/allocation_count.h"
#include "tests/runtime/op_checks.h"

namespace skytape::testing {
namespace {

TEST(Schedule, WarmsUpThenDecays) {
  using enum Schedule::Decay;
  EXPECT_FLOAT_EQ((Schedule{.rate = 2, .warm_up_steps = 3}.get_rate(0)), 0.5F);
  EXPECT_FLOAT_EQ((Schedule{.rate = 2, .warm_up_steps = 3}.get_rate(9)), 2);
  EXPECT_FLOAT_EQ((Schedule{4, kCosine, 30}.get_rate(10)), 3);
  EXPECT_FLOAT_EQ((Schedule{4, kCosine, 30}.get_rate(99)), 0);
}

TEST(Random, MatchesThePublishedPhiloxVector) {
  // Philox4x32-10 turns a zero counter and key into 6627e8d5 e169c58d ...
  EXPECT_EQ(Random(0).uniform_int(0, Index{1} << 48), 0xe8d5e169c58d);
  EXPECT_EQ(philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0xa4093822, 0x299f31d0),
            (RandomBits{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST(Random, NormalDrawsHaveTheRightMomentsAndIndependentStreams) {
  constexpr Index kCount = 100000;
  const Random a = Random(1).make_stream(0), b = Random(1).make_stream(1);
  double mean = 0, variance = 0, fourth_moment = 0, covariance = 0;
  for (Index i = 0; i < kCount; ++i) {
    const double x = a.normal(i);
    mean += x / kCount;
    variance += x * x / kCount;
    fourth_moment += square(x * x) / kCount;
    covariance += x * b.normal(i) / kCount;
  }
  const double four_sigma = 4 / std::sqrt(kCount);
  EXPECT_NEAR(mean, 0, four_sigma);
  EXPECT_NEAR(variance, 1, four_sigma * std::sqrt(2));
  EXPECT_NEAR(fourth_moment, 3, four_sigma * std::sqrt(96));
  EXPECT_NEAR(covariance, 0, four_sigma);
}

TEST_P(Ops, DeviceDrawsTheHostsRandomNumbers) {
  constexpr Index kSize = 7, kStepCount = 5;
  const Random random = make_random();
  const Array counter(context, std::vector<AdamCounter>{{.completed_steps = kStepCount}});
  const Tensor map = normal({kSize, kSize}), level(context, {1}, {2}), noisy(context, map.shape());
  for_each(context, map.size(),
           AddNoise{random, counter.data(), map.size(), 0, level.data(), map.data(), noisy.data()});
  Doubles expected = to_doubles(map);
  for (Index i = 0; i < map.size(); ++i) {
    expected[i] += 2 * random.normal(kStepCount * map.size() + i);
  }
  EXPECT_LT(relative_error(to_doubles(noisy), expected), kFloat32Tolerance);
}

TEST_P(Ops, AdamFollowsItsFormula) {
  constexpr Index kSize = 37, kStepCount = 12;
  const Parameters parameters(context, {{"x", {kSize}, 1}}, make_random());
  Doubles x = to_doubles(parameters[0]), mean(kSize), variance(kSize), losses;
  for (int step = 0; step < kStepCount; ++step) {
    losses.push_back(dot(x, x) / kSize);
    const double rate = 0.05 * (1 + std::cos(std::numbers::pi * step / kStepCount));
    for (Index i = 0; i < kSize; ++i) {
      const double gradient = 2 * x[i] / kSize;
      mean[i] += 0.1 * (gradient - mean[i]);
      variance[i] += 0.001 * (square(gradient) - variance[i]);
      x[i] -= rate * mean[i] / (1 - std::pow(0.9, step + 1)) /
              (std::sqrt(variance[i] / (1 - std::pow(0.999, step + 1))) + 1e-8);
    }
  }
  const Adam adam(context, {&parameters}, {{0.1F, Schedule::Decay::kCosine, kStepCount}});
  Trainer trainer(adam, [&] { return mean_square(parameters[0]); });
  trainer.run_until(kStepCount, ignore_progress);
  const std::vector<float> history = trainer.read_losses();
  EXPECT_LT(relative_error(to_doubles(parameters[0]), x), kFloat32Tolerance);
  EXPECT_LT(relative_error({history.begin(), history.end()}, losses), kFloat32Tolerance);
}

TEST_P(Ops, ConjugateGradientsSolveASystem) {
  const Tensor sqrt_diagonal = make_quantised({1, 101});
  const auto matrix = [&](const Tensor& x) {
    return subtract_item_means(x) + multiply(sqrt_diagonal, multiply(sqrt_diagonal, x));
  };
  const Tensor expected = normal({1, 101});
  const Solution solution =
      solve_conjugate_gradients(matrix, matrix(expected), {.tolerance = 1e-7});
  EXPECT_TRUE(solution.has_converged);
  EXPECT_LT(relative_error(to_doubles(solution.x), to_doubles(expected)), kFloat32Tolerance);
  EXPECT_FALSE(solve_conjugate_gradients(matrix, expected, {.max_iterations = 2}).has_converged);
  EXPECT_EQ(solve_conjugate_gradients(matrix, 0 * expected).iteration_count, 0);
}

TEST_P(Ops, ConjugateGradientsSolveEachSystemIndependently) {
  const Tensor sqrt_diagonal = make_quantised({33}, 3);
  const auto matrix = [&](const Tensor& x) {
    return multiply(sqrt_diagonal, multiply(sqrt_diagonal, x));
  };
  const Tensor rhs = scale_items(Tensor(context, {3}, {1, 0, 1e-4F}), normal({3, 33}));
  const Solution batched =
      solve_conjugate_gradients(matrix, rhs, {.tolerance = 0.01, .system_count = 3});
  EXPECT_TRUE(batched.has_converged);
  for (Index i = 0; i < 3; ++i) {
    const Tensor row(rhs.slice(33 * i, 33), {1, 33});
    EXPECT_EQ(solve_conjugate_gradients(matrix, row, {.tolerance = 0.01}).x.read(),
              batched.x.slice(33 * i, 33).read());
  }
}

TEST_P(Ops, StepRejectsAnEscapingTensor) {
  const Tensor x = normal({3});
  Tensor escaped;
  Step step(context, [&] { escaped = x + x; });
  EXPECT_THROW(step(), std::logic_error);
}

// Trains for a few steps, which must allocate nothing after the first, and returns the losses.
std::vector<float> run_training_steps(Context& context,
                                      const std::vector<const Parameters*>& parameter_sets,
                                      const std::function<Tensor()>& loss) {
  constexpr Index kStepCount = 4;
  const Adam adam(context, parameter_sets, {{.rate = 1e-3F}});
  const Tensor history(context, {kStepCount});
  Step step(context, [&] {
    Tape tape(context);
    const Tensor value = loss();
    tape.backward(value);
    for_each(context, 1, LogLoss{adam.counter().data(), value.data(), history.data()});
    adam.step();
  });
  step();
  const Index allocation_count = get_host_allocation_count();
  const std::size_t device_bytes = context.get_reserved_bytes();
  for (Index i = 1; i < kStepCount; ++i) step();
  EXPECT_EQ(get_host_allocation_count(), allocation_count);
  EXPECT_EQ(context.get_reserved_bytes(), device_bytes);
  std::vector<float> losses = history.read();
  EXPECT_LT(losses.back(), losses.front());
  return losses;
}

TEST_P(Ops, UNetTrainsRepeatablyWithoutAllocating) {
  const Tensor images = normal({2, 6, 10, 2}), target = normal({2, 6, 10, 1});
  const auto train = [&] {
    const UNet unet(context, {2, 1, {5, 8}}, Random(7));
    const auto losses = run_training_steps(context, {&unet.parameters()},
                                           [&] { return mean_square(unet(images) - target); });
    return std::pair(losses, unet.parameters().values().read());
  };
  EXPECT_EQ(train(), train());
}

TEST_P(Ops, DecodersTrainRepeatablyWithoutAllocating) {
  constexpr Index kItemCount = 5, kPixelCount = 500, kSamplesPerPixel = 6;
  for (const auto& [config, form] :
       {std::pair(DecoderConfig{}, CrossingForm::kSegmented),
        std::pair(DecoderConfig{DecoderArch::k2d, 3, 2, 4, 1, 1}, CrossingForm::kPairs)}) {
    const Index cell_count = kItemCount * config.row_count() * config.column_count();
    std::vector<Index> offsets(kPixelCount + 1);
    std::vector<std::int32_t> cells(kPixelCount * kSamplesPerPixel);
    for (Index i = 0; i <= kPixelCount; ++i) offsets[i] = i * kSamplesPerPixel;
    for (Index i = 0; i < std::ssize(cells); ++i) {
      cells[i] = static_cast<std::int32_t>(Random(3).uniform_int(i, cell_count));
    }
    const std::vector<float> weights(cells.size(), 1);
    const CrossingMatrix crossings(
        context, {upload(context, offsets), upload(context, cells), upload(context, weights)},
        cell_count, form);
    const Quadratic crossing_loss{crossings, crossings(normal({cell_count}))};
    const auto train = [&, shape = config] {
      const Decoder decoder(context, shape, Random(7));
      const Parameters inputs(context, {{"inputs", {kItemCount, shape.input_count}, 1}}, Random(8));
      const auto losses = run_training_steps(context, {&decoder.weights(), &inputs},
                                             [&] { return crossing_loss(decoder(inputs[0])); });
      return std::tuple(losses, decoder.weights().values().read(), inputs.values().read());
    };
    EXPECT_EQ(train(), train());
  }
}

TEST_P(Ops, FrozenWeightsAreConstantWhileInputsTrain) {
  Parameters weights(context, {{"offset", {9}, 1}}, make_random());
  const Parameters inputs(context, {{"inputs", {9}, 1}}, make_random());
  weights.freeze();
  const Doubles initial_weights = to_doubles(weights.values());
  run_training_steps(context, {&weights, &inputs},
                     [&] { return mean_square(inputs[0] + weights[0]); });
  EXPECT_EQ(to_doubles(weights.values()), initial_weights);
}

TEST_P(Ops, DenoiserTrainingStartsFromTheCpusLoss) {
  const auto compute_first_loss = [](Context& loss_context) {
    const Denoiser denoiser(loss_context, {3, 4}, 1, {{1, 2}, {0.5F, 2}}, Random(4));
    const ExampleSource examples = [&](Index first, Index count) {
      return ExampleBatch{
          draw_white_noise(loss_context, {count, 1, 9, 11}, make_streams(Random(1), first, count)),
          {loss_context, {count, 1}, std::vector(count, 1.5F)}};
    };
    return train_on_crops(
               denoiser.unet().parameters(),
               [&](const Batch& batch) { return denoiser.compute_loss(batch, Random(6)); },
               examples, examples, {.steps = 2, .batch = 3, .crop = 6}, Random(5))
        .losses[0];
  };
  Context cpu;
  EXPECT_LT(relative_error({compute_first_loss(context)}, {compute_first_loss(cpu)}),
            kFloat32Tolerance);
}

TEST_P(Ops, CropsKeepAnExamplesPlanesAndScalarsTogether) {
  // An example's second plane is its first plus its scalar, so a matching crop has no loss.
  const Parameters bias(context, {{"bias", {4, 4, 4}}}, Random(0));
  const ExampleSource examples = [&](Index first, Index count) {
    std::vector<float> planes, scalars;
    for (Index i = first; i < first + count; ++i) {
      const std::vector<float> plane = make_quantised({63}).read();
      scalars.push_back(static_cast<float>(i + 1));
      planes.append_range(plane);
      for (const float value : plane) planes.push_back(value + scalars.back());
    }
    return ExampleBatch{{context, {count, 2, 7, 9}, planes}, {context, {count, 1}, scalars}};
  };
  const Tensor ones(context, {4, 4, 4}, std::vector<float>(64, 1));
  const auto loss = [&](const Batch& batch) {
    return mean_square(bias[0] + batch.planes[1] - batch.planes[0] -
                       scale_items(batch.scalars, ones));
  };
  const auto record =
      train_on_crops(bias, loss, examples, {}, {.steps = 9, .batch = 4, .crop = 4}, Random(1));
  EXPECT_EQ(record.losses, std::vector<float>(9, 0));
}

TEST(CropTraining, EndsWithTheParametersThatValidateBest) {
  // Training moves the value from 0 to 1, past the held-out examples' 0.5.
  Context context;
  const Parameters value(context, {{"value", {1, 1, 1}}}, Random(0));
  const auto make_constant_examples = [&](float level) {
    return [&context, level](Index /*first*/, Index /*count*/) {
      return ExampleBatch{{context, {1, 1, 1, 1}, {level}}, {context, {1, 1}, {1}}};
    };
  };
  const auto record = train_on_crops(
      value, [&](const Batch& batch) { return mean_square(value[0] - batch.planes[0]); },
      make_constant_examples(1), make_constant_examples(0.5F),
      {.steps = 1000, .batch = 1, .crop = 1, .learning_rate = 3e-3}, Random(1));
  EXPECT_LT(record.losses.back(), 0.01);
  EXPECT_NEAR(value[0].item(), 0.5, 0.15);
}

TEST(UNet, StripsGiveTheWholeImagesResult) {
  Context context;
  const UNet unet(context, {3, 2, {2, 3, 2}}, Random(1));
  unet.parameters().values().assign(
      0.5F * draw_white_noise(context, unet.parameters().values().shape(), Random(2)));
  const Tensor image = draw_white_noise(context, {1, 2300, 2000}, Random(3));
  const Tensor features(context, {1, 2}, {0.3F, -1});
  const Doubles expected = to_doubles(unet(stack_channels(std::array{image, features})));
  EXPECT_LT(relative_error(to_doubles(unet.apply_to_stack({image, features})), expected),
            kFloat32Tolerance);
}

}  // namespace
}  // namespace skytape::testing
