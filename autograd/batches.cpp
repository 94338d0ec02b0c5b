#include "autograd/batches.h"

namespace skytape {

Index choose_batch_size(Context& context, Index item_count, Index pixels_per_item,
                        Index floats_per_pixel) {
  // More pixels than this gain no speed, and their allocation takes time.
  constexpr Index kSaturatingPixels = Index{1} << 22;
  constexpr Index kMinItemsPerSync = 8;
  const std::optional<std::size_t> free_bytes = context.device().get_free_bytes();
  if (!free_bytes) return 1;
  // The arena caches the blocks of a last, smaller batch too, and ranks may share a GPU.
  const auto usable_floats = static_cast<Index>(*free_bytes / 3 / sizeof(float));
  const Index limit =
      std::max<Index>(1, std::min(usable_floats / (pixels_per_item * floats_per_pixel),
                                  std::max(kMinItemsPerSync, kSaturatingPixels / pixels_per_item)));
  const Index local_count = std::max<Index>(1, ceil_div(item_count, context.ranks().size()));
  return ceil_div(local_count, ceil_div(local_count, limit));
}

std::vector<std::vector<float>> read_tensors(std::span<const Tensor> tensors) {
  Context& context = tensors.front().context();
  std::vector<std::vector<float>> values;
  if (context.is_cpu()) {
    for (const Tensor& tensor : tensors) {
      values.push_back(tensor ? tensor.read() : std::vector<float>());
    }
    return values;
  }
  Index total_size = 0;
  for (const Tensor& tensor : tensors) total_size += tensor.size();
  const Array<float> packed(context, total_size);
  for (Index offset = 0; const Tensor& tensor : tensors) {
    if (tensor) Tensor(packed.slice(offset, tensor.size()), tensor.shape()).assign(tensor);
    offset += tensor.size();
  }
  const std::vector<float> packed_values = packed.read();
  for (auto first = packed_values.begin(); const Tensor& tensor : tensors) {
    values.emplace_back(first, first + tensor.size());
    first += tensor.size();
  }
  return values;
}

}  // namespace skytape
