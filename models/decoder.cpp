#include "models/decoder.h"

#include "models/layers.h"
#include "models/model_file.h"
#include "ops/deconv.h"
#include "ops/dense.h"
#include "ops/elementwise.h"

namespace skytape {
namespace {

constexpr float kSlope = 0.3F;  // with a plain ReLU, negative inputs would get no gradient
constexpr const char* kKind = "decoder";

void validate(const DecoderConfig& config) {
  constexpr Index kMaxDimension = 8192;
  require(config.channels >= 1 && config.channels <= 64, "a decoder has 1 to 64 channels, not {}",
          config.channels);
  require(config.depth >= 1 && config.depth <= kMaxDeconv1dLayers,
          "a decoder has 1 to {} layers, not {}", kMaxDeconv1dLayers, config.depth);
  require(config.input_count >= 1 && config.input_count <= kMaxDimension && config.seed_rows >= 1 &&
              config.seed_columns >= 1 && config.row_count() <= kMaxDimension &&
              config.column_count() <= kMaxDimension,
          "a decoder has 1 to {} inputs, rows and columns, not {}, {} and {}", kMaxDimension,
          config.input_count, config.row_count(), config.column_count());
}

std::vector<ParameterSpec> make_specs(const DecoderConfig& config) {
  validate(config);
  const bool is_1d = config.arch == DecoderArch::k1d;
  std::vector<ParameterSpec> specs;
  Index in_channels = config.channels;
  for (Index layer = 0; layer < config.depth; ++layer) {
    const bool is_last = layer + 1 == config.depth;
    const Index out_channels = is_last ? 1 : config.channels * (is_1d ? 2 : 1);
    const Shape shape_1d{in_channels, out_channels, kDeconvTapCount};
    add_layer(specs, fmt::format("deconv.{}", layer),
              is_1d ? shape_1d : shape_1d.append(kDeconvTapCount), out_channels,
              is_last ? 0 : compute_he_rms(in_channels * (is_1d ? 2 : 4)));
    in_channels = out_channels;
  }
  if (!is_1d) {
    const Index seed = config.seed_rows * config.seed_columns * config.channels;
    // Small initial weights, independent of the input count, so that training converges quickly.
    constexpr float kSeedRms = 0.14F;
    specs.push_back({"dense.weight", {seed, config.input_count}, kSeedRms});
    specs.push_back({"dense.bias", {seed}, kSeedRms});
  }
  return specs;
}

// Turns each random 2-D filter into a bilinear interpolation times a random gain. Fully random
// filters make features so rough that a smoothness prior stalls the fit.
void initialise_bilinear(const Tensor& weight) {
  constexpr Index kTapCount = kDeconvTapCount * kDeconvTapCount;
  const auto triangle = [](Index tap) {
    return 1 - std::abs(static_cast<float>(tap) - 3.5F) / kDeconvStride;
  };
  std::vector<float> values = weight.read();
  for (Index first = 0; first < weight.size(); first += kTapCount) {
    const float gain = 2 * values[first];
    for (Index tap = 0; tap < kTapCount; ++tap) {
      values[first + tap] =
          gain * triangle(tap / kDeconvTapCount) * triangle(tap % kDeconvTapCount);
    }
  }
  weight.write(values);
}

DecoderConfig read_config(const TensorFile& file) {
  require_model_kind(file, kKind);
  const auto seed = parse_metadata<Index>(file, "seed_grid", 2);
  const DecoderConfig config{
      kDecoderArchs.parse(get_metadata(file, "architecture"), file.source + ": the architecture"),
      parse_metadata<Index>(file, "channels")[0],
      parse_metadata<Index>(file, "depth")[0],
      parse_metadata<Index>(file, "inputs")[0],
      seed[0],
      seed[1]};
  try {
    validate(config);
  } catch (const InputError& error) {
    reject("{}: {}", file.source, error.what());
  }
  return config;
}

}  // namespace

DecoderConfig DecoderConfig::standard(DecoderArch arch) {
  if (arch == DecoderArch::k1d) return {};
  if (arch == DecoderArch::k2d) return {arch, 16, 3, 4, 2, 2};
  return {arch, 32, 3, 1, 16, 8};
}

Decoder::Decoder(Context& context, const DecoderConfig& config, Random random)
    : config_(config), weights_(context, make_specs(config), random) {
  if (config.arch == DecoderArch::k1d) return;
  for (Index i = 0; i < config.depth; ++i) initialise_bilinear(get_layer(weights_, i).weight);
}

Decoder::Decoder(Context& context, const TensorFile& file)
    : config_(read_config(file)), weights_(load_parameters(context, file, make_specs(config_))) {}

TensorFile Decoder::to_file() const {
  TensorFile file = make_model_file(kKind);
  file.metadata["architecture"] = kDecoderArchs.get_name(config_.arch);
  file.metadata["channels"] = std::to_string(config_.channels);
  file.metadata["depth"] = std::to_string(config_.depth);
  file.metadata["inputs"] = std::to_string(config_.input_count);
  file.metadata["seed_grid"] = fmt::format("{},{}", config_.seed_rows, config_.seed_columns);
  store_parameters(weights_, file);
  return file;
}

Tensor Decoder::operator()(const Tensor& inputs) const {
  const Index item_count = inputs.shape()[0];
  const Shape grid{item_count * config_.row_count(), config_.column_count()};
  if (config_.arch == DecoderArch::k1d) {
    std::array<Layer, kMaxDeconv1dLayers> layers;
    for (Index i = 0; i < config_.depth; ++i) layers[i] = get_layer(weights_, i);
    const Tensor seed =
        leaky_relu(inputs, kSlope).reshape({item_count, config_.seed_columns, config_.channels});
    return deconv1d(seed, std::span(layers).first(config_.depth), kSlope).reshape(grid);
  }
  Tensor x = leaky_relu(dense(inputs, get_layer(weights_, config_.depth)), kSlope)
                 .reshape({item_count, config_.seed_rows, config_.seed_columns, config_.channels});
  for (Index i = 0; i < config_.depth; ++i) {
    x = deconv2d(x, get_layer(weights_, i), i + 1 < config_.depth ? kSlope : 1);
  }
  return x.reshape(grid);
}

}  // namespace skytape
