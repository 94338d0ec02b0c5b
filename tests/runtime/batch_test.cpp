// Ops with a batch axis.

#include "autograd/batches.h"
#include "ops/channels.h"
#include "ops/elementwise.h"
#include "ops/fourier/fourier_filter.h"
#include "ops/noise.h"
#include "ops/prefix_sum.h"
#include "tests/runtime/op_checks.h"

namespace skytape::testing {
namespace {

using Floats = std::vector<float>;

TEST_P(Ops, ResizeCropsAndPadsAboutTheCentre) {
  const Tensor x(context, {2, 1, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_EQ(resize_about_centre(x, 1, 1).read(), (Floats{2, 5}));
  EXPECT_EQ(resize_about_centre(x, 3, 2).read(), (Floats{0, 0, 1, 2, 0, 0, 0, 0, 4, 5, 0, 0}));
  const Tensor image = normal({3, 2, 5, 8});
  EXPECT_EQ(resize_about_centre(resize_about_centre(image, 12, 11), 5, 8).read(), image.read());
}

TEST_P(Ops, ItemsRepeatStackAndDivide) {
  const Tensor x(context, {2, 1, 2}, {1, 3, 4, 16});
  EXPECT_EQ(repeat_items(x, 3).read(), (Floats{1, 3, 4, 16, 1, 3}));
  EXPECT_EQ(stack_planes({x, -1 * x}).read(), (Floats{1, 3, -1, -3, 4, 16, -4, -16}));
  EXPECT_EQ(compute_item_means(x).read(), (Floats{2, 10}));
  EXPECT_EQ(divide_items(x, Tensor(context, {2}, {2, 4})).read(), (Floats{0.5F, 1.5F, 1, 4}));
  EXPECT_EQ(compute_square_root(Tensor(context, {2}, {-1, 9})).read(), (Floats{0, 3}));
  EXPECT_EQ(read_tensors(std::array{x, Tensor(), x.slice_items(1, 1)}),
            (std::vector<Floats>{{1, 3, 4, 16}, {}, {4, 16}}));
}

TEST_P(Ops, AnItemsNoiseDoesNotDependOnItsBatch) {
  const Tensor batch = draw_white_noise(context, {3, 37}, make_streams(Random(5), 10, 3));
  EXPECT_EQ(batch.slice_items(2, 1).read(),
            draw_white_noise(context, {37}, Random(5).make_stream(12)).read());
}

TEST_P(Ops, PrefixSumsRestartInEachRow) {
  constexpr Index kRowSize = 3 * kPrefixChunkSize + 5;
  const Tensor terms = make_quantised({3, kRowSize});
  Doubles expected = to_doubles(terms);
  for (Index i = 0; i < terms.size(); ++i) expected[i] += i % kRowSize > 0 ? expected[i - 1] : 0;
  EXPECT_EQ(compute_prefix_sums(terms, 3).read(), expected);
}

TEST_P(Ops, FourierFilterAppliesAResponsePerImage) {
  constexpr Index kHeight = 7, kWidth = 6, kGainCount = 2;
  const auto response = [](Frequency k) { return std::complex(1 + k.y, k.x * k.y); };
  const FourierFilter base(context, kHeight, kWidth, 2, response);
  const Tensor gains = normal({kGainCount, kHeight / 2 + 1, kWidth / 2 + 1});
  const Tensor images = normal({2 * kGainCount, kHeight, kWidth});
  const Tensor planes = normal({2 * kGainCount, 2, kHeight, kWidth});
  for (Index i = 0; i < 2 * kGainCount; ++i) {
    const Doubles quadrant = to_doubles(gains.slice_items(i % kGainCount, 1));
    const auto gain = [&](Frequency k) {
      return quadrant[std::lround(std::abs(k.y) * kHeight) * (kWidth / 2 + 1) +
                      std::lround(std::abs(k.x) * kWidth)];
    };
    const FourierFilter product =
        base.with_response(2, [&](Frequency k) { return gain(k) * response(k); });
    const auto expect_item = [&](const Tensor& batch, const Tensor& expected) {
      EXPECT_LT(relative_error(to_doubles(batch.slice_items(i, 1)), to_doubles(expected)),
                kFloat32Tolerance);
    };
    expect_item(base.replace_response(gains)(images),
                base.with_response(1, gain)(images.slice_items(i, 1)));
    expect_item(base.scale_response(gains)(images), product(images.slice_items(i, 1)));
    expect_item(base.scale_response(gains).apply_transposed(planes),
                product.apply_transposed(planes.slice_items(i, 1)));
  }
}

}  // namespace
}  // namespace skytape::testing
