// 3×3 convolutions by Winograd tiles. A block of tiles is transformed, multiplied by the filters at
// each of the 36 points, and transformed back, all within one core's cache.

#include "ops/cpu/partitions.h"
#include "ops/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/conv.cpp"
#include <hwy/foreach_target.h>

#include "ops/cpu/conv_tiles-inl.h"
#include "ops/cpu/gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skytape::HWY_NAMESPACE {
namespace {

constexpr Index kTapCount = 9;
constexpr float kZeroFilter[kTapCount] = {};

// In the Winograd domain, x and skip are each padded to whole panels of columns.
struct ColumnLayout {
  explicit ColumnLayout(const ConvForward& conv)
      : skip_start(pad_to_panel(conv.x_channels)),
        in_count(skip_start + pad_to_panel(conv.skip_channels)),
        used_count(conv.skip_channels > 0 ? skip_start + conv.skip_channels : conv.x_channels),
        out_count(pad_to_panel(conv.out_channels)) {}

  Index skip_start, in_count, used_count, out_count;
};

// The offset in the weight tensor of the filter between two columns, or -1 for padding.
Index get_filter_offset(const ConvForward& conv, Index in_column, Index out_column) {
  const Index skip_start = pad_to_panel(conv.x_channels);
  const bool is_skip = in_column >= skip_start;
  const Index channel = is_skip ? in_column - skip_start + conv.x_channels : in_column;
  const Index end = is_skip ? conv.get_in_channels() : conv.x_channels;
  if (channel >= end || out_column >= conv.out_channels) return -1;
  return (out_column * conv.get_in_channels() + channel) * kTapCount;
}

class BlockSchedule {
 public:
  explicit BlockSchedule(const ConvForward& conv)
      : conv_(conv),
        tile_count_(conv.batch_size * ceil_div(conv.height, kTileSize) *
                    ceil_div(conv.width, kTileSize)),
        partition_count_(choose_partition_count(tile_count_ / kPanelWidth)),
        size_(choose_block_size(ColumnLayout(conv))) {}

  Index partition_count() const { return partition_count_; }
  Index size() const { return size_; }

  TileBlock get_first(Partition partition) const {
    return make_block(partition.get_begin(tile_count_), partition);
  }
  TileBlock get_next(const TileBlock& block, Partition partition) const {
    return make_block(block.first + block.count, partition);
  }

 private:
  // Small blocks stay in cache, but each block reads all the filters once.
  static Index choose_block_size(const ColumnLayout& layout) {
    return layout.in_count * layout.out_count > 2048 ? 2 * kPanelWidth : kPanelWidth;
  }
  TileBlock make_block(Index tile, Partition partition) const {
    return {conv_.height, conv_.width, tile,
            std::min(size_, partition.get_end(tile_count_) - tile)};
  }

  const ConvForward& conv_;
  Index tile_count_, partition_count_, size_;
};

// Rows are inputs and columns outputs; for the adjoint they swap, and filters rotate by 180°.
void transform_filters(const ConvForward& conv, bool is_adjoint, PanelStack filters,
                       Partition partition) {
  HWY_ALIGN float taps[kTapCount * kLanes];
  for (Index column = 0; column < filters.column_count; column += kLanes) {
    for (Index row = partition.get_begin(filters.row_count);
         row < partition.get_end(filters.row_count); ++row) {
      for (Index lane = 0; lane < kLanes; ++lane) {
        const Index offset = is_adjoint ? get_filter_offset(conv, column + lane, row)
                                        : get_filter_offset(conv, row, column + lane);
        const float* filter = offset < 0 ? kZeroFilter : conv.weight + offset;
#pragma GCC unroll 9
        for (Index tap = 0; tap < kTapCount; ++tap) {
          taps[tap * kLanes + lane] = filter[is_adjoint ? kTapCount - 1 - tap : tap];
        }
      }
      transform_2d<FilterTransform>(
          VectorGrid<3>{taps, kLanes},
          VectorGrid<kPatchSize>{filters[0].at(row, column), filters.get_stride()});
    }
  }
}

void store_filter_gradients(const ConvForward& conv, PanelStack filters, float* dweight,
                            Partition partition) {
  HWY_ALIGN float taps[kTapCount * kLanes];
  for (Index column = 0; column < filters.column_count; column += kLanes) {
    for (Index row = partition.get_begin(filters.row_count);
         row < partition.get_end(filters.row_count); ++row) {
      transform_2d<FilterAdjoint>(
          VectorGrid<kPatchSize>{filters[0].at(row, column), filters.get_stride()},
          VectorGrid<3>{taps, kLanes});
      for (Index lane = 0; lane < kLanes; ++lane) {
        const Index offset = get_filter_offset(conv, row, column + lane);
        if (offset < 0) continue;
        for (Index tap = 0; tap < kTapCount; ++tap) {
          dweight[offset + tap] = taps[tap * kLanes + lane];
        }
      }
    }
  }
}

// One partition's transformed input and output tiles.
struct Workspace {
  static Index get_size(const BlockSchedule& blocks, const ColumnLayout& layout) {
    return PanelStack::get_size(kPointCount, blocks.size(), layout.in_count) +
           PanelStack::get_size(kPointCount, blocks.size(), layout.out_count);
  }
  Workspace(float* memory, const BlockSchedule& blocks, const ColumnLayout& layout)
      : in{memory, blocks.size(), layout.in_count},
        out{in[kPointCount].data, blocks.size(), layout.out_count} {}

  PanelStack in, out;
};

void read_input(const ConvForward& conv, const TileBlock& block, PanelStack points) {
  read_patches(block, {conv.x, conv.x_channels, conv.resample}, points, 0);
  if (conv.skip_channels > 0) {
    read_patches(block, {conv.skip, conv.skip_channels}, points, pad_to_panel(conv.x_channels));
  }
}

SourceImage make_gradient_source(const ConvBackward& pass) {
  const ConvForward& conv = pass.forward;
  return {pass.dy, conv.out_channels, Resample::kNone, conv.y, conv.activation.slope};
}

TileBlock get_next_block(const TileBlock& block) {
  return {block.height, block.width, block.first + block.count, block.count};
}

Prefetcher make_input_prefetcher(const ConvForward& conv, const TileBlock& block) {
  Prefetcher prefetcher;
  prefetcher.add(get_next_block(block), conv.x, conv.x_channels, conv.resample,
                 conv.resample == Resample::kPool ? 2 : 1);
  prefetcher.add(get_next_block(block), conv.skip, conv.skip_channels, Resample::kNone, 1);
  return prefetcher;
}

void prefetch_next_gradient(const ConvBackward& pass, const TileBlock& block, Index row_shift,
                            Prefetcher& prefetcher) {
  for (const float* image : {pass.dy, static_cast<const float*>(pass.forward.y)}) {
    prefetcher.add(get_next_block(block), image, pass.forward.out_channels, Resample::kNone,
                   row_shift);
  }
}

// The product covers whole panels of tiles, so the rows after a short block must be initialised.
void multiply_tiles(const TileBlock& block, PanelStack tiles, PanelStack filters,
                    PanelStack products, Index depth, const Prefetcher& prefetcher) {
  const Index row_count = pad_to_panel(block.count);
  for (int point = 0; point < kPointCount; ++point) {
    prefetcher.prefetch_slice(point);
    for (Index column = 0; row_count > block.count && column < depth; column += kPanelWidth) {
      std::fill_n(tiles[point].at(block.count, column), (row_count - block.count) * kPanelWidth,
                  0.0F);
    }
    store_product(tiles[point], filters[point], products[point],
                  {row_count, products.column_count, depth});
  }
}

void convolve(const ConvForward& conv, const TileBlock& block, PanelStack filters,
              const Workspace& workspace) {
  read_input(conv, block, workspace.in);
  Prefetcher prefetcher = make_input_prefetcher(conv, block);
  prefetcher.add(block, conv.y, conv.out_channels, Resample::kNone, 0);
  multiply_tiles(block, workspace.in, filters, workspace.out, ColumnLayout(conv).used_count,
                 prefetcher);
  write_tiles(block, workspace.out, 0,
              {conv.y, conv.out_channels, Resample::kNone, conv.bias, conv.activation.slope});
}

void convolve_adjoint(const ConvBackward& pass, const TileBlock& block, PanelStack filters,
                      const Workspace& workspace) {
  const ConvForward& conv = pass.forward;
  read_patches(block, make_gradient_source(pass), workspace.out, 0);
  Prefetcher prefetcher;
  prefetch_next_gradient(pass, block, 1, prefetcher);
  prefetcher.add(block, pass.dx, conv.x_channels, conv.resample, 0);
  prefetcher.add(block, pass.dskip, conv.skip_channels, Resample::kNone, 0);
  multiply_tiles(block, workspace.out, filters, workspace.in, conv.out_channels, prefetcher);
  write_tiles(block, workspace.in, 0, {pass.dx, conv.x_channels, conv.resample});
  write_tiles(block, workspace.in, pad_to_panel(conv.x_channels), {pass.dskip, conv.skip_channels});
}

// `sums` holds the 36 filter gradients, then the bias gradient.
void add_layer_gradient(const ConvBackward& pass, const TileBlock& block, PanelStack sums,
                        const Workspace& workspace) {
  read_input(pass.forward, block, workspace.in);
  read_tiles_impl<OutputAdjoint, Resample::kNone, true>(block, make_gradient_source(pass),
                                                        workspace.out, 0);
  Prefetcher prefetcher = make_input_prefetcher(pass.forward, block);
  prefetch_next_gradient(pass, block, 0, prefetcher);
  for (int point = 0; point < kPointCount; ++point) {
    prefetcher.prefetch_slice(point);
    add_transposed_product(workspace.in[point], workspace.out[point], sums[point],
                           {sums.row_count, sums.column_count, block.count});
  }
  float* dbias = sums[kPointCount].data;
  for (Index column = 0; column < sums.column_count; column += kLanes) {
    Vec sum = zero();
    for (Index t = 0; t < block.count; ++t) {
      sum = sum + load(workspace.out[kSumPoint].at(t, column));
    }
    store(load(dbias + column) + sum, dbias + column);
  }
}

template <class Body>
void for_each_block(Context& context, const ConvForward& conv, const Body& body) {
  const ColumnLayout layout(conv);
  const BlockSchedule blocks(conv);
  const PartitionBuffers buffers(context, blocks.partition_count(),
                                 Workspace::get_size(blocks, layout));
  run_partitions(blocks.partition_count(), [&](Partition partition) {
    const Workspace workspace(buffers.get_buffer(partition), blocks, layout);
    for (TileBlock block = blocks.get_first(partition); block.count > 0;
         block = blocks.get_next(block, partition)) {
      body(block, workspace, partition);
    }
  });
}

struct Filters {
  Filters(Context& context, const ConvForward& conv, bool is_adjoint) {
    const ColumnLayout layout(conv);
    storage =
        Array<float>(context, PanelStack::get_size(kPointCount, layout.in_count, layout.out_count));
    points = is_adjoint ? PanelStack{storage.data(), layout.out_count, layout.in_count}
                        : PanelStack{storage.data(), layout.in_count, layout.out_count};
    run_partitions(choose_partition_count(points.row_count / 8), [&](Partition partition) {
      transform_filters(conv, is_adjoint, points, partition);
    });
  }

  Array<float> storage;
  PanelStack points{};
};

void compute_layer_gradient(Context& context, const ConvBackward& pass) {
  const ConvForward& conv = pass.forward;
  const ColumnLayout layout(conv);
  const Index partition_count = BlockSchedule(conv).partition_count();
  const PartitionBuffers sums(
      context, partition_count,
      PanelStack::get_size(kPointCount, layout.in_count, layout.out_count) + layout.out_count);
  run_partitions(partition_count, [&](Partition partition) { sums.clear_buffer(partition); });
  for_each_block(
      context, conv, [&](const TileBlock& block, const Workspace& workspace, Partition partition) {
        add_layer_gradient(pass, block,
                           {sums.get_buffer(partition), layout.in_count, layout.out_count},
                           workspace);
      });
  const PanelStack total{sums.sum_buffers(), layout.in_count, layout.out_count};
  run_partitions(choose_partition_count(total.row_count / 8), [&](Partition partition) {
    store_filter_gradients(conv, total, pass.dlayer.weight, partition);
  });
  std::copy_n(total[kPointCount].data, conv.out_channels, pass.dlayer.bias);
}

}  // namespace

void conv_forward(Context& context, const ConvForward& conv) {
  const Filters filters(context, conv, false);
  for_each_block(context, conv, [&](const TileBlock& block, const Workspace& workspace, Partition) {
    convolve(conv, block, filters.points, workspace);
  });
}

void conv_backward(Context& context, const ConvBackward& pass) {
  if (pass.dlayer.weight != nullptr) compute_layer_gradient(context, pass);
  if (pass.dx == nullptr && pass.dskip == nullptr) return;
  const Filters filters(context, pass.forward, true);
  for_each_block(context, pass.forward,
                 [&](const TileBlock& block, const Workspace& workspace, Partition) {
                   convolve_adjoint(pass, block, filters.points, workspace);
                 });
}

}  // namespace skytape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skytape {
HWY_EXPORT(conv_forward);
HWY_EXPORT(conv_backward);

void ConvForward::on_cpu(Context& context) const {
  HWY_DYNAMIC_DISPATCH(conv_forward)(context, *this);
}
void ConvBackward::on_cpu(Context& context) const {
  HWY_DYNAMIC_DISPATCH(conv_backward)(context, *this);
}

}  // namespace skytape
#endif
