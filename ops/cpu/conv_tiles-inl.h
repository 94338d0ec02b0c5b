// Transforms blocks of image tiles to and from the Winograd domain, with pooling, upsampling, zero
// padding, bias and activation fused in.
#if defined(SKYTAPE_OPS_CPU_CONV_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SKYTAPE_OPS_CPU_CONV_TILES_INL_H
#undef SKYTAPE_OPS_CPU_CONV_TILES_INL_H
#else
#define SKYTAPE_OPS_CPU_CONV_TILES_INL_H
#endif

#include "ops/cpu/panels.h"
#include "ops/cpu/winograd-inl.h"
#include "ops/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace skytape::HWY_NAMESPACE {

// Consecutive tiles, in row-major order over a batch of images.
struct TileBlock {
  Index height, width;  // of an image
  Index first, count;
};

class TileCursor {
 public:
  explicit TileCursor(const TileBlock& block) : height_(block.height), width_(block.width) {
    const Index tiles_per_row = ceil_div(width_, kTileSize);
    const Index tiles_per_column = ceil_div(height_, kTileSize);
    image_ = block.first / (tiles_per_row * tiles_per_column);
    y_ = block.first / tiles_per_row % tiles_per_column * kTileSize;
    x_ = block.first % tiles_per_row * kTileSize;
  }

  HWY_INLINE void advance() {
    if ((x_ += kTileSize) < width_) return;
    x_ = 0;
    if ((y_ += kTileSize) < height_) return;
    y_ = 0;
    ++image_;
  }

  // Whether the pixel at offset (y, x) from the tile's origin is inside the image.
  HWY_INLINE bool contains(int y, int x) const {
    return static_cast<std::size_t>(y_ + y) < static_cast<std::size_t>(height_) &&
           static_cast<std::size_t>(x_ + x) < static_cast<std::size_t>(width_);
  }

  HWY_INLINE Index get_stored_width(Resample resample) const {
    return get_stored_length(width_, resample);
  }
  HWY_INLINE Index get_stored_offset(Resample resample) const {
    return get_stored_length(image_ * height_ + y_, resample) * get_stored_width(resample) +
           get_stored_length(x_, resample);
  }

 private:
  Index height_, width_;
  Index image_, y_, x_;
};

// If `activations` is set, `values` is a gradient to backpropagate through that activation.
struct SourceImage {
  const float* values;
  Index channel_count;
  Resample resample = Resample::kNone;
  const float* activations = nullptr;
  float slope = 1;
};

// Values are written through the adjoint of `resample`.
struct SinkImage {
  float* values;
  Index channel_count;
  Resample resample = Resample::kNone;
  const float* bias = nullptr;
  float slope = 1;
};

// Prefetches image rows incrementally during the matrix products, which do not access the images,
// so that the transforms do not stall on memory.
class Prefetcher {
 public:
  // Adds a block's image rows, offset by `row_shift`. Out-of-range prefetches are harmless.
  void add(const TileBlock& block, const float* image, Index channel_count, Resample resample,
           Index row_shift) {
    if (image == nullptr) return;
    const TileCursor tile(block);
    const Index row_stride = tile.get_stored_width(resample) * channel_count;
    const Index length =
        get_stored_length(HWY_MIN(block.count * kTileSize, block.width), resample) * channel_count;
    const Index row_count =
        get_stored_length(kTileSize, resample) * ceil_div(block.count * kTileSize, block.width);
    regions_[count_++] = {
        image + tile.get_stored_offset(resample) * channel_count + row_shift * row_stride,
        row_stride, row_count, ceil_div(length, kPanelWidth)};
  }

  HWY_INLINE void prefetch_slice(Index point) const {
    for (int i = 0; i < count_; ++i) {
      const Region& region = regions_[i];
      for (Index line = region.line_count * point / kPointCount;
           line < region.line_count * (point + 1) / kPointCount; ++line) {
        for (Index y = 0; y < region.row_count; ++y) {
          __builtin_prefetch(region.first + y * region.row_stride + line * kPanelWidth, 0, 2);
        }
      }
    }
  }

 private:
  struct Region {
    const float* first;
    Index row_stride, row_count, line_count;
  };
  Region regions_[4];
  int count_ = 0;
};

template <Resample kResample, bool kIsGradient, bool kAtEdge, int kHalo>
struct TileReader {
  const TileCursor& tile;
  const float* origin;
  const float* activations;
  Index pixel_stride, row_stride;
  LaneMask mask;
  Vec slope;

  HWY_INLINE Vec load_at(int patch_y, int patch_x) const {
    const int y = patch_y - kHalo;
    const int x = patch_x - kHalo;
    if (kAtEdge && !tile.contains(y, x)) return zero();
    if constexpr (kResample == Resample::kUpsample) {
      return mask.load(origin + (y >> 1) * row_stride + (x >> 1) * pixel_stride);
    } else if constexpr (kResample == Resample::kPool) {
      const float* position = origin + 2 * (y * row_stride + x * pixel_stride);
      return splat(0.25F) *
             ((mask.load(position) + mask.load(position + pixel_stride)) +
              (mask.load(position + row_stride) + mask.load(position + row_stride + pixel_stride)));
    } else {
      const Index position = y * row_stride + x * pixel_stride;
      const Vec value = mask.load(origin + position);
      return kIsGradient ? activate_backward(load(activations + position), value, slope) : value;
    }
  }
};

template <Resample kResample, bool kAtEdge>
struct TileWriter {
  const TileCursor& tile;
  float* origin;
  Index pixel_stride, row_stride;
  LaneMask mask;
  Vec bias, slope;
  Vec previous_row[2];

  HWY_INLINE void store_row(int y, const Vec* values) {
    for (int x = 0; x < kTileSize; ++x) {
      if (kAtEdge && !tile.contains(y, x)) continue;
      if constexpr (kResample == Resample::kUpsample) {
        if (x % 2 == 0) continue;
        const Vec pair_sum = values[x - 1] + values[x];
        if (y % 2 == 1) {
          mask.store(previous_row[x / 2] + pair_sum,
                     origin + y / 2 * row_stride + x / 2 * pixel_stride);
        }
        previous_row[x / 2] = pair_sum;
      } else if constexpr (kResample == Resample::kPool) {
        float* position = origin + 2 * (y * row_stride + x * pixel_stride);
        for (const Index offset : {Index{0}, pixel_stride, row_stride, row_stride + pixel_stride}) {
          mask.store(splat(0.25F) * values[x], position + offset);
        }
      } else {
        mask.store(activate(values[x] + bias, slope), origin + y * row_stride + x * pixel_stride);
      }
    }
  }
};

template <class Transform, Resample kResample, bool kIsGradient>
HWY_NOINLINE void read_tiles_impl(const TileBlock& block, const SourceImage& source,
                                  PanelStack points, Index first_column) {
  constexpr int kHalo = (Transform::kInSize - kTileSize) / 2;
  const Index pixel_stride = source.channel_count;
  TileCursor tile(block);
  const Index row_stride = tile.get_stored_width(kResample) * pixel_stride;
  for (Index t = 0; t < block.count; ++t, tile.advance()) {
    const bool is_interior = tile.contains(-kHalo, -kHalo) &&
                             tile.contains(kTileSize - 1 + kHalo, kTileSize - 1 + kHalo);
    for (Index channel = 0; channel < pad_to_panel(pixel_stride); channel += kLanes) {
      const VectorGrid<kPatchSize> sink{points[0].at(t, first_column + channel),
                                        points.get_stride()};
      const Index origin =
          tile.get_stored_offset(kResample) * pixel_stride + HWY_MIN(channel, pixel_stride);
      const float* values = source.values + origin;
      const float* activations = kIsGradient ? source.activations + origin : nullptr;
      const LaneMask mask(HWY_MAX(pixel_stride - channel, 0));
      const Vec slope = splat(source.slope);
      if (is_interior) {
        using Reader = TileReader<kResample, kIsGradient, false, kHalo>;
        transform_2d<Transform>(
            Reader{tile, values, activations, pixel_stride, row_stride, mask, slope}, sink);
      } else {
        using Reader = TileReader<kResample, kIsGradient, true, kHalo>;
        transform_2d<Transform>(
            Reader{tile, values, activations, pixel_stride, row_stride, mask, slope}, sink);
      }
    }
  }
}

// Fills a row of `points` for each tile, starting at `first_column`, zero-padded to whole panels.
inline void read_patches(const TileBlock& block, const SourceImage& source, PanelStack points,
                         Index first_column) {
  auto reader = read_tiles_impl<InputTransform, Resample::kNone, false>;
  if (source.activations != nullptr) {
    reader = read_tiles_impl<InputTransform, Resample::kNone, true>;
  }
  if (source.resample == Resample::kPool) {
    reader = read_tiles_impl<InputTransform, Resample::kPool, false>;
  }
  if (source.resample == Resample::kUpsample) {
    reader = read_tiles_impl<InputTransform, Resample::kUpsample, false>;
  }
  reader(block, source, points, first_column);
}

template <Resample kResample>
HWY_NOINLINE void write_tiles_impl(const TileBlock& block, PanelStack points, Index first_column,
                                   const SinkImage& sink) {
  const Index pixel_stride = sink.channel_count;
  TileCursor tile(block);
  const Index row_stride = tile.get_stored_width(kResample) * pixel_stride;
  for (Index t = 0; t < block.count; ++t, tile.advance()) {
    for (Index channel = 0; channel < pixel_stride; channel += kLanes) {
      const VectorGrid<kPatchSize> source{points[0].at(t, first_column + channel),
                                          points.get_stride()};
      float* origin = sink.values + tile.get_stored_offset(kResample) * pixel_stride + channel;
      const Vec bias = sink.bias != nullptr ? load(sink.bias + channel) : zero();
      const Vec slope = splat(sink.slope);
      if (tile.contains(kTileSize - 1, kTileSize - 1) && channel + kLanes <= pixel_stride) {
        transform_2d<OutputTransform>(
            source, TileWriter<kResample, false>{
                        tile, origin, pixel_stride, row_stride, LaneMask(kLanes), bias, slope, {}});
      } else {
        transform_2d<OutputTransform>(source,
                                      TileWriter<kResample, true>{tile,
                                                                  origin,
                                                                  pixel_stride,
                                                                  row_stride,
                                                                  LaneMask(pixel_stride - channel),
                                                                  bias,
                                                                  slope,
                                                                  {}});
      }
    }
  }
}

inline void write_tiles(const TileBlock& block, PanelStack points, Index first_column,
                        const SinkImage& sink) {
  auto writer = write_tiles_impl<Resample::kNone>;
  if (sink.resample == Resample::kPool) writer = write_tiles_impl<Resample::kPool>;
  if (sink.resample == Resample::kUpsample) writer = write_tiles_impl<Resample::kUpsample>;
  if (sink.values != nullptr) writer(block, points, first_column, sink);
}

}  // namespace skytape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
