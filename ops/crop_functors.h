#pragma once

// Functors that extract a batch of random crops from a pool of training examples.

#include "autograd/adam_functors.h"
#include "autograd/launch.h"
#include "base/random.h"

namespace skytape {

// A square crop's offset in the pool's first plane. The strides encode its eight orientations.
struct Crop {
  Index offset, row_stride, column_stride;
};

// Draws a crop for each item and optimiser step, and copies its example's scalars.
struct DrawCrops {
  Random random;
  const AdamCounter* counter;
  Index first_item;  // index in the global batch
  Index example_count, plane_count, height, width, crop_size, scalar_count;
  const float* pool_scalars;
  Crop* crops;
  float* scalars;

  SKYTAPE_PORTABLE void operator()(Index i) const {
    const Random generator =
        random.make_stream(counter->completed_steps).make_stream(first_item + i);
    const Index example = generator.uniform_int(0, example_count);
    const Index top =
        example * plane_count * height + generator.uniform_int(1, height - crop_size + 1);
    Crop crop{top * width + generator.uniform_int(2, width - crop_size + 1), width, 1};
    if (generator.uniform_int(3, 2) == 1) crop = {crop.offset + (crop_size - 1) * width, -width, 1};
    if (generator.uniform_int(4, 2) == 1) crop = {crop.offset + crop_size - 1, crop.row_stride, -1};
    if (generator.uniform_int(5, 2) == 1) crop = {crop.offset, crop.column_stride, crop.row_stride};
    crops[i] = crop;
    for (Index k = 0; k < scalar_count; ++k) {
      scalars[i * scalar_count + k] = pool_scalars[example * scalar_count + k];
    }
  }
};
SKYTAPE_KERNEL(ForEach<DrawCrops>);

// The extent is [items · crop_size, crop_size].
struct ExtractCrops {
  Index crop_size;
  const float* plane;
  const Crop* crops;
  float* output;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    const Crop crop = crops[i.row / crop_size];
    output[i] =
        plane[crop.offset + i.row % crop_size * crop.row_stride + i.column * crop.column_stride];
  }
};
SKYTAPE_KERNEL(ForEach<ExtractCrops>);

}  // namespace skytape
