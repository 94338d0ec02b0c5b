#pragma once

// Batching of equally sized items for the GPU.

#include <span>
#include <vector>

#include "autograd/tensor.h"

namespace skytape {

// The number of items to process together, so that batches are of about equal size and fit in the
// free memory. It is 1 on the CPU, whose caches favour single items.
Index choose_batch_size(Context& context, Index item_count, Index pixels_per_item,
                        Index floats_per_pixel);

// Reads the tensors with one device synchronisation. A null tensor gives an empty vector.
std::vector<std::vector<float>> read_tensors(std::span<const Tensor> tensors);

}  // namespace skytape
