#pragma once

#include <cstdint>

#include "autograd/parameters.h"
#include "base/choices.h"
#include "io/safetensors.h"

namespace skytape {

enum class DecoderArch : std::uint8_t { k1d, k2d, k2dWide };
inline constexpr Choices<DecoderArch, 3> kDecoderArchs{{"1d", "2d", "2d-wide"}};

struct DecoderConfig {
  DecoderArch arch = DecoderArch::k1d;
  Index channels = 4;                     // the paper's K
  Index depth = 3;                        // its M: the number of stride-4 layers
  Index input_count = 8;                  // latent values per item
  Index seed_rows = 1, seed_columns = 2;  // the grid that the first of those layers reads

  static DecoderConfig standard(DecoderArch arch);

  // The output grid of one item.
  Index row_count() const { return arch == DecoderArch::k1d ? 1 : seed_rows << (2 * depth); }
  Index column_count() const { return seed_columns << (2 * depth); }
};

// Upsamples a few latent values per item to a grid with periodic columns. The last layer is
// initialised to zero, so a fit starts from a zero output.
class Decoder {
 public:
  Decoder(Context& context, const DecoderConfig& config, Random random);
  Decoder(Context& context, const TensorFile& file);

  // [items, inputs] → [items · rows, columns].
  Tensor operator()(const Tensor& inputs) const;

  const DecoderConfig& config() const { return config_; }
  const Parameters& weights() const { return weights_; }
  void freeze() { weights_.freeze(); }
  TensorFile to_file() const;

 private:
  DecoderConfig config_;
  Parameters weights_;
};

}  // namespace skytape
