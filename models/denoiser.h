#pragma once

#include "models/crop_training.h"
#include "models/unet.h"
#include "models/valid_range.h"

namespace skytape {

// A UNet that removes white noise of a known level. `noise` is [n, 2]: each image's noise level and
// pixel size.
class Denoiser {
 public:
  Denoiser(Context& context, std::vector<Index> widths, float signal_rms, ValidRange range,
           Random random);
  Denoiser(Context& context, const TensorFile& file);

  // [n, h, w] → [n, h, w].
  Tensor operator()(const Tensor& noisy, const Tensor& noise) const;

  // The squared error, weighted so that every noise level counts about equally.
  Tensor compute_loss(const Tensor& noisy, const Tensor& noise, const Tensor& clean) const;

  // The same loss for square crops of clean images and their pixel size. It adds noise drawn from
  // the valid range, and simulates plug-and-play iterations.
  Tensor compute_loss(const Batch& clean, Random random) const;

  const UNet& unet() const { return unet_; }
  float signal_rms() const { return signal_rms_; }
  const ValidRange& range() const { return range_; }
  void store(TensorFile& file) const;

 private:
  struct Gains {
    Tensor input, skip, output, inverse_output, features;
  };
  Gains compute_gains(const Tensor& noise) const;
  Tensor denoise(const Tensor& noisy, const Gains& scales) const;

  UNet unet_;
  float signal_rms_;
  ValidRange range_;
};

}  // namespace skytape
