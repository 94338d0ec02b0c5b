#include "models/denoiser.h"

#include "models/model_file.h"
#include "ops/elementwise.h"

namespace skytape {
namespace {

constexpr Index kFeatureCount = 2;

const TensorFile& require_denoiser_channels(const TensorFile& file) {
  require(parse_metadata<Index>(file, "channels", 2) == std::vector<Index>{1 + kFeatureCount, 1},
          "{}: a denoiser has {} input channels and 1 output", file.source, 1 + kFeatureCount);
  return file;
}

}  // namespace

Denoiser::Denoiser(Context& context, std::vector<Index> widths, float signal_rms, ValidRange range,
                   Random random)
    : unet_(context, {1 + kFeatureCount, 1, std::move(widths)}, random),
      signal_rms_(signal_rms),
      range_(range) {}

Denoiser::Denoiser(Context& context, const TensorFile& file)
    : unet_(context, require_denoiser_channels(file)),
      signal_rms_(parse_metadata<float>(file, "signal_rms")[0]),
      range_(ValidRange::read(file)) {}

void Denoiser::store(TensorFile& file) const {
  file.metadata["signal_rms"] = fmt::format("{}", signal_rms_);
  range_.store(file);
  unet_.store(file);
}

Denoiser::Gains Denoiser::compute_gains(const Tensor& noise) const {
  Context& context = noise.context();
  const Index count = noise.shape()[0];
  const auto make_per_image = [&] { return Tensor(context, {count}); };
  Gains scales{make_per_image(), make_per_image(), make_per_image(), make_per_image(),
               Tensor(context, {count, kFeatureCount})};
  for_each(context, count,
           NoiseGains{signal_rms_, noise.data(), scales.input.data(), scales.skip.data(),
                      scales.output.data(), scales.inverse_output.data(), scales.features.data()});
  return scales;
}

Tensor Denoiser::denoise(const Tensor& noisy, const Gains& scales) const {
  const Tensor correction =
      unet_.apply_to_stack({scale_items(scales.input, noisy), scales.features});
  return scale_items(scales.skip, noisy) +
         scale_items(scales.output, correction.reshape(noisy.shape()));
}

Tensor Denoiser::operator()(const Tensor& noisy, const Tensor& noise) const {
  return denoise(noisy, compute_gains(noise));
}

Tensor Denoiser::compute_loss(const Tensor& noisy, const Tensor& noise, const Tensor& clean) const {
  const Gains scales = compute_gains(noise);
  return mean_square(scale_items(scales.inverse_output, denoise(noisy, scales) - clean));
}

Tensor Denoiser::compute_loss(const Batch& clean, Random random) const {
  const Tensor& images = clean.planes[0];
  Context& context = images.context();
  const Index count = images.shape()[0];
  const Tensor noise(context, {count, 2});
  for_each(context, count,
           DrawNoiseLevels{random.make_stream(0), clean.counter, clean.first_item, range_.depth,
                           clean.scalars.data(), noise.data()});
  const Tensor noisy(context, images.shape());
  const Index pixel_count = images.size() / count;
  for_each(context, {count, pixel_count},
           AddNoise{random.make_stream(1), clean.counter, clean.global_batch_size * pixel_count,
                    clean.first_item * pixel_count, noise.data(), images.data(), noisy.data()});

  // An optimal white-noise denoiser sharpens peaks, which then diverge under plug-and-play at a
  // survey's edge. So it is trained on the output of a few such iterations.
  constexpr int kIterationCount = 3;
  const Tensor sqrt_coverage(context, images.shape());
  const Index crop_size = images.shape()[1];
  for_each(context, {count * crop_size, crop_size},
           DrawCoverage{random.make_stream(2), clean.counter, clean.first_item, crop_size,
                        sqrt_coverage.data()});
  const Tensor data = multiply(sqrt_coverage, multiply(sqrt_coverage, images) + (noisy - images));
  const Gains scales = compute_gains(noise);
  Tensor input = data;
  for (int i = 0; i < kIterationCount; ++i) {
    const auto no_gradient = context.make_no_tape_scope();
    const Tensor estimate = denoise(input, scales);
    input = data + estimate - multiply(sqrt_coverage, multiply(sqrt_coverage, estimate));
  }
  return mean_square(
      multiply(sqrt_coverage, scale_items(scales.inverse_output, denoise(input, scales) - images)));
}

}  // namespace skytape
