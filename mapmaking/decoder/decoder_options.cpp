#include "mapmaking/decoder/decoder_options.h"

#include "models/model_file.h"

namespace skytape {

DecoderConfig DecoderOptions::make_config(DecoderArch default_arch) const {
  DecoderConfig result = DecoderConfig::standard(arch.value_or(default_arch));
  result.channels = channels.value_or(result.channels);
  result.depth = depth.value_or(result.depth);
  if (result.arch == DecoderArch::k1d) result.input_count = result.seed_columns * result.channels;
  return result;
}

AdamOptions DecoderOptions::make_adam_options(const DecoderConfig& config) const {
  const Index step_count = epochs.value_or(1000);
  require(step_count >= 1 && step_count <= 100'000'000, "`epochs` must be from 1 to 10^8, not {}",
          step_count);
  // Adam's first steps overshoot at the full rate, and a short run would not recover.
  const Schedule schedule{.rate = config.arch == DecoderArch::k1d ? 0.02F : 0.005F,
                          .decay = Schedule::Decay::kCosine,
                          .steps = step_count,
                          .warm_up_steps = std::max<Index>(step_count / 20, 20)};
  return {.schedule = schedule, .beta2 = 0.99F, .epsilon = 1e-12F};
}

DecoderMetadata DecoderMetadata::read(const TensorFile& file) {
  const auto scale = parse_number<double>(get_metadata(file, "signal_scale")).value_or(0);
  const auto first = parse_number<std::int32_t>(get_metadata(file, "first_ring")).value_or(-1);
  const auto last = parse_number<std::int32_t>(get_metadata(file, "last_ring")).value_or(-1);
  require(std::isfinite(scale) && scale != 0 && first >= 0 && last >= first,
          "{}: invalid metadata: signal_scale {}, first_ring {}, last_ring {}", file.source, scale,
          first, last);
  return {scale,
          {first, last},
          get_metadata(file, "loss") == "direct",
          !file.metadata.contains("prior") || file.metadata.at("prior") == "gaussian"};
}

TensorFile make_decoder_file(const Decoder& decoder, const Parameters& inputs,
                             const DecoderMetadata& metadata, Index set_count) {
  TensorFile file = decoder.to_file();
  store_parameters(inputs, file);
  file.metadata["signal_scale"] = fmt::format("{}", metadata.signal_scale);
  file.metadata["first_ring"] = std::to_string(metadata.ring_range.first);
  file.metadata["last_ring"] = std::to_string(metadata.ring_range.last);
  file.metadata["data_sets"] = std::to_string(set_count);
  file.metadata["loss"] = metadata.is_template ? "direct" : "crossings";
  file.metadata["prior"] = metadata.has_gaussian_prior ? "gaussian" : "reweighted";
  return file;
}

CellGrid make_cell_grid(const DecoderConfig& config, RingRange ring_range) {
  return {config.arch == DecoderArch::k1d ? 0 : config.row_count(), config.column_count(),
          ring_range};
}

}  // namespace skytape
