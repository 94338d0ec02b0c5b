#include "models/unet.h"

#include "base/text.h"
#include "models/layers.h"
#include "models/model_file.h"
#include "ops/channels.h"
#include "ops/conv.h"
#include "ops/dense.h"

namespace skytape {
namespace {

constexpr Index kMaxLevels = 7;
constexpr Index kMaxWidth = 1024;

void validate_widths(const std::vector<Index>& widths) {
  require(!widths.empty() && widths.size() <= kMaxLevels && std::ranges::min(widths) >= 1 &&
              std::ranges::max(widths) <= kMaxWidth,
          "a UNet has 1 to {} levels of 1 to {} channels, not [{}]", kMaxLevels, kMaxWidth,
          join(widths, ", "));
}

std::vector<ParameterSpec> make_specs(const UNetConfig& config) {
  const Index level_count = std::ssize(config.widths);
  validate_widths(config.widths);
  std::vector<ParameterSpec> specs;
  Index channels = config.in_channels;
  const auto add_block = [&](std::string_view path, Index level) {
    const Index width = config.widths[level];
    for (int conv = 0; conv < 2; ++conv) {
      add_layer(specs, fmt::format("{}.{}.{}", path, level, conv), {width, channels, 3, 3}, width,
                compute_he_rms(9 * channels));
      channels = width;
    }
  };
  for (Index level = 0; level < level_count; ++level) add_block("down", level);
  for (Index level = level_count - 2; level >= 0; --level) {
    channels += config.widths[level];
    add_block("up", level);
  }
  add_layer(specs, "head", {config.out_channels, channels, 1, 1}, config.out_channels, 0);
  return specs;
}

}  // namespace

UNetConfig UNetConfig::read(const TensorFile& file) {
  const auto channels = parse_metadata<Index>(file, "channels", 2);
  return {channels[0], channels[1], parse_metadata<Index>(file, "widths", 0)};
}

Index UNetConfig::get_size_multiple() const {
  validate_widths(widths);
  return Index{1} << (widths.size() - 1);
}

UNet::UNet(Context& context, UNetConfig config, Random random)
    : config_(std::move(config)), parameters_(context, make_specs(config_), random) {}

UNet::UNet(Context& context, const TensorFile& file)
    : config_(UNetConfig::read(file)),
      parameters_(load_parameters(context, file, make_specs(config_))) {}

void UNet::store(TensorFile& file) const {
  file.metadata["channels"] = fmt::format("{},{}", config_.in_channels, config_.out_channels);
  file.metadata["widths"] = join(config_.widths, ",");
  skytape::store_parameters(parameters_, file);
}

Tensor UNet::operator()(const Tensor& images) const {
  Index layer_index = 0;
  const auto get_next_layer = [&] { return get_layer(parameters_, layer_index++); };
  const auto apply_block = [&](ConvInput input) {
    input = {conv3x3(input, get_next_layer())};  // frees the first convolution's inputs
    return conv3x3(input, get_next_layer());
  };

  const Index level_count = std::ssize(config_.widths);
  std::array<Tensor, kMaxLevels> skips;
  Tensor x = apply_block({images});
  for (Index level = 0; level + 1 < level_count; ++level) {
    skips[level] = x;
    x = apply_block(make_pooled_input(x));
  }
  for (Index level = level_count - 2; level >= 0; --level) {
    x = apply_block(make_upsampled_input(std::exchange(x, {}), std::exchange(skips[level], {})));
  }
  const Layer head = get_next_layer();
  return dense(x, {head.weight.reshape({config_.out_channels, config_.widths[0]}), head.bias});
}

Tensor UNet::apply_to_stack(std::initializer_list<Tensor> inputs) const {
  Context& context = inputs.begin()->context();
  const Index strip_pixels = Index{1} << (context.is_cpu() ? 21 : 23);
  const Shape& shape = inputs.begin()->shape();
  const Index height = shape[1];
  const Index width = shape[2];
  const Index halo = 7 * get_size_multiple();  // the receptive field's radius, rounded up
  const Index max_rows = round_up(std::max(strip_pixels / width, 6 * halo), get_size_multiple());
  if (shape[0] > 1 || height <= max_rows || context.tape() != nullptr) {
    return (*this)(stack_channels(inputs));
  }
  const auto slice_rows = [&](const Tensor& x, Index first, Index count) {
    if (x.shape().rank() == 2) return x;
    const Index row_size = x.size() / x.shape()[1];
    return Tensor(x.slice(first * row_size, count * row_size), x.shape().with_dimension(1, count));
  };
  const Tensor output(context, {1, height, width, config_.out_channels});
  const Index strip_count = ceil_div(height - 2 * halo, max_rows - 2 * halo);
  const Index stride = round_up(ceil_div(height - 2 * halo, strip_count), get_size_multiple());
  const Index strip_height = stride + 2 * halo;  // constant, so that arena blocks are reused
  for (Index next_row = 0; next_row < height;) {
    const Index top = std::clamp<Index>(next_row - halo, 0, height - strip_height);
    const Index end = top + strip_height == height ? height : top + strip_height - halo;
    std::vector<Tensor> strip;
    for (const Tensor& input : inputs) strip.push_back(slice_rows(input, top, strip_height));
    slice_rows(output, next_row, end - next_row)
        .assign(slice_rows((*this)(stack_channels(strip)), next_row - top, end - next_row));
    next_row = end;
  }
  return output;
}

}  // namespace skytape
