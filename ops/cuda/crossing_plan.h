#pragma once

// This plan replaces the scatter of the segmented crossing matrix by two ordered sums. Pixels are
// split into tiles. Neighbouring pixels observe the same few cells, so a tile first sums its
// entries into one slot per distinct cell, and then each cell sums its slots.

#include <cstdint>

#include "ops/cuda/group_by_key.h"
#include "ops/segments/segment_kernels.h"

namespace skytape::gpu {

inline constexpr int kTileEntryBits = 11, kTilePixelBits = 10;
inline constexpr int kTileEntries = 1 << kTileEntryBits, kTilePixels = 1 << kTilePixelBits;

// A tile's first indices. A pixel with more than kTileEntries entries forms an oversized tile, with
// a slot for each entry.
struct TileStart {
  Index entry, pixel, slot;
};

// An entry's indices within its tile, packed into the size of the cell index that they replace.
struct LocalIndices {
  std::uint32_t slot : kTileEntryBits;
  std::uint32_t rank : kTileEntryBits;  // when sorted by slot
  std::uint32_t pixel : kTilePixelBits;
};

struct CrossingPlan {
  // Reads two counts back to the host, so it cannot be constructed during graph capture.
  CrossingPlan(Context& context, const CrossingRows& table, Index cell_count);

  Array<TileStart> tiles;
  Array<LocalIndices> local_indices;
  Array<std::uint16_t> pixel_ends, slot_ends;  // entry offsets within the tile
  Array<std::int32_t> slot_cells;
  KeyGroups slots_by_cell;
};

}  // namespace skytape::gpu
