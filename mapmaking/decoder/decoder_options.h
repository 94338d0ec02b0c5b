#pragma once

// Options and model metadata common to direct training and the crossing fit.

#include <optional>

#include "autograd/adam_functors.h"
#include "mapmaking/decoder/cell_grid.h"
#include "models/decoder.h"

namespace skytape {

struct DecoderOptions {
  std::optional<DecoderArch> arch;       // by default 1d, or 2d-wide to learn or correct a template
  std::optional<Index> channels, depth;  // default: DecoderConfig::standard(arch)
  std::optional<Index> epochs;           // by default 1000, or fewer if the loss stops falling

  DecoderConfig make_config(DecoderArch default_arch) const;
  AdamOptions make_adam_options(const DecoderConfig& config) const;
};

// How a trained decoder's output maps to the rings and to the data's units.
struct DecoderMetadata {
  double signal_scale;  // the data's units in one unit of output
  RingRange ring_range;
  bool is_template;                 // trained directly on side lobes, not on crossings
  bool has_gaussian_prior = false;  // a model without the key `prior` was trained under that one

  static DecoderMetadata read(const TensorFile& file);
};

inline constexpr const char* kDecoderInputs = "inputs";

TensorFile make_decoder_file(const Decoder& decoder, const Parameters& inputs,
                             const DecoderMetadata& metadata, Index set_count);

CellGrid make_cell_grid(const DecoderConfig& config, RingRange ring_range);

// Rings get equal inputs, since random ones cause stripes, and avoid the activation's kink at zero.
constexpr float get_initial_input(DecoderArch arch) { return arch == DecoderArch::k1d ? 2 : 0; }

}  // namespace skytape
