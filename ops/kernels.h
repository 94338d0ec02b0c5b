#pragma once

// The network kernels that each back end implements. A kernel overwrites its outputs, and skips a
// gradient whose pointer is null. Images are [batch, height, width, channels].

#include <array>
#include <cstdint>

#include "autograd/launch.h"
#include "ops/elementwise_functors.h"

namespace skytape {

struct LayerGradient {
  float* weight;
  float* bias;
};

struct DenseForward {
  Index row_count, in_count, out_count;
  const float* x;
  const float* weight;  // [out, in]
  const float* bias;
  float* y;

  void on_cpu(Context& context) const;
  void on_cuda(Context& context) const;
};

struct DenseBackward {
  DenseForward forward;
  const float* dy;
  float* dx;
  LayerGradient dlayer;

  void on_cpu(Context& context) const;
  void on_cuda(Context& context) const;
};

// The resampling of a convolution's input: none, 2×2 average pooling or 2× nearest neighbour.
enum class Resample : std::uint8_t { kNone, kPool, kUpsample };

SKYTAPE_PORTABLE constexpr Index get_stored_length(Index length, Resample resample) {
  if (resample == Resample::kNone) return length;
  return resample == Resample::kPool ? length * 2 : length / 2;
}

struct ConvForward {
  Index batch_size, height, width;  // of the output
  Index x_channels, skip_channels, out_channels;
  Resample resample;  // of x
  LeakyRelu activation;
  const float* x;
  const float* skip;
  const float* weight;  // [out, x + skip channels, 3, 3]
  const float* bias;
  float* y;

  SKYTAPE_PORTABLE Index get_in_channels() const { return x_channels + skip_channels; }
  void on_cpu(Context& context) const;
  void on_cuda(Context& context) const;
};

struct ConvBackward {
  ConvForward forward;
  const float* dy;
  float* dx;
  float* dskip;
  LayerGradient dlayer;

  void on_cpu(Context& context) const;
  void on_cuda(Context& context) const;
};

// Tap k of a deconvolution maps input i to output 4i + k - 2. So the four outputs starting at 4i +
// 2 depend on input i through taps 4..7 and on input i + 1 through taps 0..3.
inline constexpr Index kDeconvStride = 4;
inline constexpr Index kDeconvTapCount = 8;
inline constexpr Index kDeconvPadding = 2;

struct Deconv2dForward {
  Index batch_size, height, width;  // of the input
  Index in_count, out_count;
  LeakyRelu activation;
  const float* x;
  const float* weight;  // [in, out, 8, 8]
  const float* bias;
  float* y;

  void on_cpu(Context& context) const;
  void on_cuda(Context& context) const;
};

struct Deconv2dBackward {
  Deconv2dForward forward;
  const float* dy;
  float* dx;
  LayerGradient dlayer;

  void on_cpu(Context& context) const;
  void on_cuda(Context& context) const;
};

inline constexpr int kMaxDeconv1dLayers = 5;

struct Deconv1dLayer {
  Index length;  // of the input
  Index in_count, out_count;
  LeakyRelu activation;
  const float* weight;  // [in, out, 8]
  const float* bias;

  SKYTAPE_PORTABLE Index get_output_size() const { return kDeconvStride * length * out_count; }
  SKYTAPE_PORTABLE Index get_weight_size() const { return in_count * out_count * kDeconvTapCount; }
};

struct Deconv1dForward {
  Index ring_count;
  int layer_count;
  std::array<Deconv1dLayer, kMaxDeconv1dLayers> layers;
  const float* x;  // [rings, length, channels]
  float* y;

  void on_cpu(Context& context) const;
  void on_cuda(Context& context) const;
};

// Recomputes the hidden layers, which is faster than storing them. The last layer is linear.
struct Deconv1dBackward {
  Deconv1dForward forward;
  const float* dy;
  float* dx;
  std::array<LayerGradient, kMaxDeconv1dLayers> dlayers;

  void on_cpu(Context& context) const;
  void on_cuda(Context& context) const;
};

}  // namespace skytape
