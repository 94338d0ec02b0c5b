#pragma once

// Functors for denoiser training and inference.

#include "autograd/adam_functors.h"
#include "autograd/launch.h"
#include "base/random.h"

namespace skytape {

struct Interval {
  float low, high;
  bool contains(double x) const { return x >= low * (1 - 1e-6) && x <= high * (1 + 1e-6); }
};

// Gains that keep a network's input and target near unit variance at any noise level (Karras et al.
// 2022), and two conditioning features that encode the noise level and the pixel size.
struct NoiseGains {
  float signal_rms;
  const float* noise;  // level and pixel size
  float* input;
  float* skip;
  float* output;
  float* inverse_output;
  float* features;

  SKYTAPE_PORTABLE void operator()(Index i) const {
    const float noise_level = noise[2 * i];
    input[i] = 1 / sqrtf(square(signal_rms) + square(noise_level));
    skip[i] = square(signal_rms * input[i]);
    output[i] = signal_rms * noise_level * input[i];
    inverse_output[i] = 1 / output[i];
    features[2 * i] = logf(noise_level / signal_rms) / 2;
    features[2 * i + 1] = logf(noise[2 * i + 1]) / 2;
  }
};
SKYTAPE_KERNEL(ForEach<NoiseGains>);

// The extent is [items, values per item], with one generator per item.
struct DrawNormal {
  const Random* generators;
  float* y;
  SKYTAPE_PORTABLE void operator()(Element i) const { y[i] = generators[i.row].normal(i.column); }
};
SKYTAPE_KERNEL(ForEach<DrawNormal>);

// Draws a noise level for each item and optimiser step.
struct DrawNoiseLevels {
  Random random;
  const AdamCounter* counter;
  Index first_item;      // in the global batch
  Interval depth_range;  // noise level times pixel size
  const float* pixel_size;
  float* noise;

  SKYTAPE_PORTABLE void operator()(Index i) const {
    noise[2 * i] = random.make_stream(counter->completed_steps)
                       .log_uniform(first_item + i, depth_range.low, depth_range.high) /
                   pixel_size[i];
    noise[2 * i + 1] = pixel_size[i];
  }
};
SKYTAPE_KERNEL(ForEach<DrawNoiseLevels>);

// The square root of a random survey coverage: near 1, with a smooth edge that crosses some of the
// items. The extent is [items · crop_size, crop_size].
struct DrawCoverage {
  Random random;
  const AdamCounter* counter;
  Index first_item, crop_size;
  float* sqrt_coverage;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    constexpr float kEdgePixels = 2;
    const Random generator =
        random.make_stream(counter->completed_steps).make_stream(first_item + i.row / crop_size);
    const float angle = 6.2831853F * generator.uniform(0);
    const auto half_size = static_cast<float>(crop_size) / 2;
    const float edge_distance = cosf(angle) * (static_cast<float>(i.column) - half_size) +
                                sinf(angle) * (static_cast<float>(i.row % crop_size) - half_size) +
                                3 * half_size * generator.uniform(1);
    sqrt_coverage[i] = sqrtf((0.4F + 0.18F * generator.uniform(2)) *
                             (1 + edge_distance / (fabsf(edge_distance) + kEdgePixels)));
  }
};
SKYTAPE_KERNEL(ForEach<DrawCoverage>);

// The extent is [items, pixels].
struct AddNoise {
  Random random;
  const AdamCounter* counter;
  Index batch_pixel_count, first_pixel;  // in the global batch
  const float* noise;
  const float* clean;
  float* noisy;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    noisy[i] = clean[i] +
               noise[2 * i.row] *
                   random.normal(counter->completed_steps * batch_pixel_count + first_pixel + i);
  }
};
SKYTAPE_KERNEL(ForEach<AddNoise>);

}  // namespace skytape
