#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "base/portable.h"

namespace skytape {

// A stable counting sort. `for_each_item(emit)` runs twice and calls emit(key, item) for every
// item. reserve(total) is called between the passes, and store(slot, item) during the second.
// Key k gets the slots from offsets[k] up to offsets[k + 1].
template <class ForEachItem, class Reserve, class Store>
void group_by_key(std::span<Index> offsets, const ForEachItem& for_each_item,
                  const Reserve& reserve, const Store& store) {
  std::ranges::fill(offsets, 0);
  for_each_item([&](Index key, const auto& /*item*/) { ++offsets[key + 1]; });
  Index total = 0;
  for (Index& offset : offsets) total += std::exchange(offset, total);
  reserve(total);
  for_each_item([&](Index key, const auto& item) { store(offsets[key + 1]++, item); });
}

// Partitions groups into chunks of about `chunk_size` items, and returns the chunks' boundaries.
inline std::vector<Index> partition_groups(std::span<const Index> offsets, Index chunk_size) {
  std::vector<Index> boundaries{0};
  for (auto start = offsets.begin(); start + 1 < offsets.end();) {
    const auto limit = start + std::min(chunk_size, offsets.end() - 1 - start);
    start = std::lower_bound(start + 1, limit, *start + chunk_size);
    boundaries.push_back(start - offsets.begin());
  }
  return boundaries;
}

}  // namespace skytape
