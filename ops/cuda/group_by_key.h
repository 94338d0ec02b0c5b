#pragma once

// Stable sorts on the GPU, which turn a scatter into a segmented sum.

#include <bit>
#include <cstdint>

#include "autograd/array.h"

namespace skytape::gpu {

// order[offsets[g] .. offsets[g + 1]) are the indices of group g's items, in ascending order.
struct KeyGroups {
  Array<Index> offsets, order;
};

// Group k holds the items with key k, and may be empty. Keys are from 0 to key_count - 1.
KeyGroups group_by_key(Context& context, const std::int32_t* keys, Index size, Index key_count);

// One group for each distinct key, in ascending order of keys.
struct DistinctKeys : KeyGroups {
  Array<std::uint64_t> keys;
};

// Only the low `key_bits` bits of a key may be set. Waits for the device, to read the group count.
DistinctKeys group_distinct_keys(const Array<std::uint64_t>& keys, int key_bits);

// The bit width of the keys in [0, key_count].
inline int count_key_bits(Index key_count) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(key_count)));
}

// Turns counts into offsets in place, and returns the last offset. The last count is ignored, but
// must be initialised. Waits for the device.
Index convert_counts_to_offsets(const Array<Index>& counts);

}  // namespace skytape::gpu
