#pragma once

#include <vector>

#include "autograd/parameters.h"
#include "io/safetensors.h"

namespace skytape {

// The defaults are the reference UNet of the benchmarks.
struct UNetConfig {
  Index in_channels = 2;
  Index out_channels = 1;
  std::vector<Index> widths{16, 32, 64, 64};

  static UNetConfig read(const TensorFile& file);

  // The image's height and width must be multiples of this. Throws InputError for invalid widths.
  Index get_size_multiple() const;
};

// Two 3×3 convolutions with ReLU per level each way, average pooling, nearest upsampling,
// concatenated skips and a 1×1 output, initialised to zero.
class UNet {
 public:
  UNet(Context& context, UNetConfig config, Random random);
  UNet(Context& context, const TensorFile& file);

  // [n, h, w, in] → [n, h, w, out], with h and w multiples of get_size_multiple().
  Tensor operator()(const Tensor& images) const;

  // Applies the UNet to stack_channels(inputs). A single large image runs in overlapping strips,
  // which gives the same result in a fraction of the memory.
  Tensor apply_to_stack(std::initializer_list<Tensor> inputs) const;

  const UNetConfig& config() const { return config_; }
  Index get_size_multiple() const { return config_.get_size_multiple(); }
  const Parameters& parameters() const { return parameters_; }
  void store(TensorFile& file) const;

 private:
  UNetConfig config_;
  Parameters parameters_;
};

}  // namespace skytape
