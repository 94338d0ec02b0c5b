#include "ops/cuda/crossing_plan.h"
#include "ops/cuda/for_each.cuh"

namespace skytape::gpu {
namespace {

// Greedy tiling is sequential, so each thread tiles one group of pixels.
constexpr Index kGroupPixels = 8 * kTilePixels;

// The first pass counts each group's tiles, and the second writes them.
template <bool kIsWritePass>
struct SplitIntoTiles {
  CrossingRows table;
  Index* first_tiles;
  TileStart* tiles;

  __device__ void operator()(Index group) const {
    const Index end = std::min((group + 1) * kGroupPixels, table.row_count);
    Index tile = kIsWritePass ? first_tiles[group] : 0;
    if (kIsWritePass && group * kGroupPixels >= table.row_count)
      tiles[tile] = {table.entry_count, table.row_count, 0};
    for (Index pixel = group * kGroupPixels; pixel < end; ++tile) {
      const Index entry = table.offsets[pixel];
      if (kIsWritePass) tiles[tile] = {entry, pixel, 0};
      pixel = find_partition_point(pixel + 1, std::min(pixel + kTilePixels, end), [&](Index next) {
        return table.offsets[next + 1] - entry <= kTileEntries;
      });
    }
    if (!kIsWritePass) first_tiles[group] = tile;
  }
};

struct TileView {
  TileStart* starts;
  Index count;

  __device__ bool is_oversized(Index tile) const {
    return starts[tile + 1].entry - starts[tile].entry > kTileEntries;
  }
};

// The entries of one slot have the same key: tile << low_bits | cell.
struct WriteSlotKeys {
  TileView tiles;
  const std::int32_t* cell;
  int low_bits;
  std::uint64_t* keys;

  __device__ void operator()(Index i) const {
    const Index tile = find_partition_point(
        0, tiles.count, [&](Index t) { return tiles.starts[t + 1].entry <= i; });
    keys[i] =
        tile << low_bits | (tiles.is_oversized(tile) ? i - tiles.starts[tile].entry : cell[i]);
  }
};

struct FindFirstSlots {
  TileStart* tiles;
  const std::uint64_t* slot_keys;
  Index slot_count;
  int low_bits;

  __device__ void operator()(Index tile) const {
    tiles[tile].slot = find_partition_point(0, slot_count, [&](Index slot) {
      return static_cast<Index>(slot_keys[slot] >> low_bits) < tile;
    });
  }
};

struct WritePixelEnds {
  TileView tiles;
  const Index* offsets;
  std::uint16_t* ends;

  __device__ void operator()(Index pixel) const {
    const Index tile = find_partition_point(
        0, tiles.count, [&](Index t) { return tiles.starts[t + 1].pixel <= pixel; });
    ends[pixel] = static_cast<std::uint16_t>(offsets[pixel + 1] - tiles.starts[tile].entry);
  }
};

struct WriteSlots {
  CrossingRows table;
  TileView tiles;
  int low_bits;
  const std::uint64_t* keys;
  const Index* offsets;
  const Index* order;
  std::int32_t* cells;
  std::uint16_t* ends;
  LocalIndices* local_indices;

  __device__ void operator()(Index slot) const {
    const auto tile = static_cast<Index>(keys[slot] >> low_bits);
    const TileStart start = tiles.starts[tile];
    cells[slot] = table.cell[order[offsets[slot]]];
    ends[slot] = static_cast<std::uint16_t>(offsets[slot + 1] - start.entry);
    if (tiles.is_oversized(tile)) return;
    const Index pixel_count = tiles.starts[tile + 1].pixel - start.pixel;
    for (Index k = offsets[slot]; k < offsets[slot + 1]; ++k) {
      const Index pixel = find_segment(table.offsets + start.pixel, pixel_count, order[k]);
      local_indices[order[k]] = {static_cast<std::uint32_t>(slot - start.slot),
                                 static_cast<std::uint32_t>(k - start.entry),
                                 static_cast<std::uint32_t>(pixel)};
    }
  }
};

Array<TileStart> split_into_tiles(Context& context, const CrossingRows& table) {
  const Array<Index> first_tiles(context, ceil_div(table.row_count, kGroupPixels) + 1);
  run_elements(context, first_tiles.size(),
               SplitIntoTiles<false>{table, first_tiles.data(), nullptr});
  const Array<TileStart> tiles(context, convert_counts_to_offsets(first_tiles) + 1);
  run_elements(context, first_tiles.size(),
               SplitIntoTiles<true>{table, first_tiles.data(), tiles.data()});
  return tiles;
}

}  // namespace

CrossingPlan::CrossingPlan(Context& context, const CrossingRows& table, Index cell_count) {
  const auto scope = context.make_persistent_scope();
  tiles = split_into_tiles(context, table);
  const TileView view{tiles.data(), tiles.size() - 1};
  const int low_bits = count_key_bits(std::max(cell_count, table.entry_count));
  const Array<std::uint64_t> keys(context, table.entry_count);
  run_elements(context, table.entry_count, WriteSlotKeys{view, table.cell, low_bits, keys.data()});
  const DistinctKeys slots = group_distinct_keys(keys, low_bits + count_key_bits(view.count));
  const Index slot_count = slots.keys.size();
  run_elements(context, tiles.size(),
               FindFirstSlots{tiles.data(), slots.keys.data(), slot_count, low_bits});

  local_indices = {context, table.entry_count};
  pixel_ends = {context, table.row_count};
  slot_ends = {context, slot_count};
  slot_cells = {context, slot_count};
  run_elements(context, table.row_count, WritePixelEnds{view, table.offsets, pixel_ends.data()});
  run_elements(
      context, slot_count,
      WriteSlots{table, view, low_bits, slots.keys.data(), slots.offsets.data(), slots.order.data(),
                 slot_cells.data(), slot_ends.data(), local_indices.data()});
  slots_by_cell = group_by_key(context, slot_cells.data(), slot_count, cell_count);
}

}  // namespace skytape::gpu
