#pragma once

// Image readers for the convolution kernels. A block of four warps loads a tile of 16 × 8 pixels
// and 16 channels into shared memory as TF32, with pooling, upsampling, concatenation, zero padding
// and the activation's derivative fused in.

#include <type_traits>

#include "ops/cuda/kernel.cuh"
#include "ops/kernels.h"

namespace skytape::gpu {

inline constexpr int kConvThreads = 4 * kWarpSize;
inline constexpr int kChunkSize = 16;  // channels
inline constexpr int kTapCount = 9;
inline constexpr int kWarpColumns = 8, kWarpRows = 4;
inline constexpr int kTileColumns = 2 * kWarpColumns, kTileRows = 2 * kWarpRows;

// A lane's position in the tile. See tensor_multiply_add for g and t.
struct ConvLane {
  __device__ ConvLane()
      : top(warp_index() / 2 * kWarpRows),
        left(warp_index() % 2 * kWarpColumns),
        g(lane_index() / 4),
        t(lane_index() % 4) {}
  int top, left, g, t;
};

struct Tile {
  int height, width;  // of the whole output image
  int image, top, left;

  __device__ bool contains(int y, int x) const {
    return y >= 0 && y < height && x >= 0 && x < width;
  }
  __device__ Index get_pixel(int y, int x) const { return (Index{image} * height + y) * width + x; }

  // The pixel index at half the resolution, and the first of four indices at twice the resolution.
  __device__ Index get_coarse_pixel(int y, int x) const {
    return (Index{image} * (height / 2) + y / 2) * (width / 2) + x / 2;
  }
  __device__ Index get_fine_pixel(int y, int x) const { return 4 * get_pixel(y, 0) + 2 * x; }
};

struct Tiling {
  explicit Tiling(const ConvForward& op)
      : height(narrow(op.height)),
        width(narrow(op.width)),
        row_count(narrow(ceil_div(height, kTileRows))),
        column_count(narrow(ceil_div(width, kTileColumns))),
        count(narrow(op.batch_size * row_count * column_count)) {}

  __device__ Tile operator[](int i) const {
    return {height, width, i / column_count / row_count, i / column_count % row_count * kTileRows,
            i % column_count * kTileColumns};
  }

  int height, width, row_count, column_count, count;
};

inline int count_chunks(Index channel_count) { return narrow(ceil_div(channel_count, kChunkSize)); }

// The input's channels in chunks. Those of x are padded, so that no chunk mixes x and skip.
struct InputChunks {
  explicit InputChunks(const ConvForward& op)
      : x_channels(narrow(op.x_channels)),
        channel_count(narrow(op.get_in_channels())),
        x_chunk_count(count_chunks(op.x_channels)),
        count(x_chunk_count + count_chunks(op.skip_channels)) {}

  // The weight's input channel, or -1 for padding.
  __device__ int get_channel(int chunk, int offset) const {
    const int result = chunk < x_chunk_count
                           ? chunk * kChunkSize + offset
                           : x_channels + (chunk - x_chunk_count) * kChunkSize + offset;
    return result < (chunk < x_chunk_count ? x_channels : channel_count) ? result : -1;
  }

  int x_channels, channel_count, x_chunk_count, count;
};

struct Image {
  Image(const float* values, Index pixel_size)
      : data(values),
        channel_count(narrow(pixel_size)),
        is_vectorised(channel_count % 4 == 0 && is_aligned<float4>(values)) {}

  // Four consecutive channels of a pixel. `channel` must be in range.
  __device__ float4 load_vector(Index pixel, int channel, std::true_type /*is_vectorised*/) const {
    return __ldg(reinterpret_cast<const float4*>(data + pixel * channel_count + channel));
  }
  __device__ float4 load_vector(Index pixel, int channel, std::false_type /*is_vectorised*/) const {
    const float* first = data + pixel * channel_count + channel;
    const int remaining = channel_count - channel;
    return {__ldg(first), remaining > 1 ? __ldg(first + 1) : 0,
            remaining > 2 ? __ldg(first + 2) : 0, remaining > 3 ? __ldg(first + 3) : 0};
  }

  const float* data;
  int channel_count;
  bool is_vectorised;
};

// Shared memory for a tile with a border of kHalo pixels, and kPitch floats per pixel.
template <int kHalo, int kPitch>
struct alignas(float4) SharedTile {
  static constexpr int kColumnCount = kTileColumns + 2 * kHalo;
  static constexpr int kPixelCount = kColumnCount * (kTileRows + 2 * kHalo);

  template <class Vector>
  __device__ Vector at(int row, int column, int channel) const {
    return *reinterpret_cast<const Vector*>(&values[row * kColumnCount + column][channel]);
  }

  // Fills the tile with read(y, x, channel, is_vectorised).
  template <class Read>
  __device__ void fill(const Tile& tile, const Image& image, int chunk, const Read& read) {
    if (image.is_vectorised) {
      fill_impl(std::true_type(), tile, image.channel_count, chunk, read);
    } else {
      fill_impl(std::false_type(), tile, image.channel_count, chunk, read);
    }
  }

  // Padding loads a valid pixel and discards it, so that a thread's loads overlap without branches.
  template <class IsVectorised, class Read>
  __device__ void fill_impl(IsVectorised is_vectorised, const Tile& tile, int channel_count,
                            int chunk, const Read& read) {
    constexpr int kPixelsPerIteration = kConvThreads / 4;
    constexpr int kIterationCount = ceil_div(kPixelCount, kPixelsPerIteration);
    const int offset = thread_index() % 4 * 4;
    const int channel = chunk * kChunkSize + offset;
#pragma unroll(IsVectorised::value ? kIterationCount : 2)
    for (int iteration = 0; iteration < kIterationCount; ++iteration) {
      const int pixel = iteration * kPixelsPerIteration + thread_index() / 4;
      const int y = tile.top - kHalo + pixel / kColumnCount;
      const int x = tile.left - kHalo + pixel % kColumnCount;
      const bool is_valid = tile.contains(y, x) && channel < channel_count;
      const float4 result =
          read(is_valid ? y : 0, is_valid ? x : 0, is_valid ? channel : 0, is_vectorised);
      const float4 vector = is_valid ? result : splat(0);
      if (pixel < kPixelCount) {
        *reinterpret_cast<float4*>(&values[pixel][offset]) = {to_tf32(vector.x), to_tf32(vector.y),
                                                              to_tf32(vector.z), to_tf32(vector.w)};
      }
    }
  }

  float values[kPixelCount][kPitch];
};

// x, resampled, and then skip.
struct InputReader {
  explicit InputReader(const ConvForward& op)
      : x(op.x, op.x_channels),
        skip(op.skip, op.skip_channels),
        resample(op.resample),
        chunks(op) {}

  template <class Buffer>
  __device__ void read(const Tile& tile, int chunk, Buffer& buffer) const {
    const bool is_x = chunk < chunks.x_chunk_count;
    if (is_x && resample == Resample::kPool) {
      buffer.fill(tile, x, chunk, [&](int row, int column, int channel, auto is_vectorised) {
        const Index above = tile.get_fine_pixel(row, column);
        const Index below = above + 2 * tile.width;
        return 0.25F * (x.load_vector(above, channel, is_vectorised) +
                        x.load_vector(above + 1, channel, is_vectorised) +
                        x.load_vector(below, channel, is_vectorised) +
                        x.load_vector(below + 1, channel, is_vectorised));
      });
      return;
    }
    const Image image = is_x ? x : skip;
    const bool is_upsampled = is_x && resample == Resample::kUpsample;
    buffer.fill(tile, image, is_x ? chunk : chunk - chunks.x_chunk_count,
                [&](int row, int column, int channel, auto is_vectorised) {
                  return image.load_vector(is_upsampled ? tile.get_coarse_pixel(row, column)
                                                        : tile.get_pixel(row, column),
                                           channel, is_vectorised);
                });
  }

  Image x, skip;
  Resample resample;
  InputChunks chunks;
};

// The output's gradient, backpropagated through the activation.
struct GradientReader {
  explicit GradientReader(const ConvBackward& pass)
      : y(pass.forward.y, pass.forward.out_channels),
        dy(pass.dy, pass.forward.out_channels),
        activation(pass.forward.activation) {
    dy.is_vectorised = dy.is_vectorised && y.is_vectorised;
  }

  template <class Buffer>
  __device__ void read(const Tile& tile, int chunk, Buffer& buffer) const {
    buffer.fill(tile, dy, chunk, [&](int row, int column, int channel, auto is_vectorised) {
      const Index pixel = tile.get_pixel(row, column);
      return activate_backward(activation, y.load_vector(pixel, channel, is_vectorised),
                               dy.load_vector(pixel, channel, is_vectorised));
    });
  }

  Image y, dy;
  LeakyRelu activation;
};

void compute_conv_layer_gradient(Context& context, const ConvBackward& pass);

}  // namespace skytape::gpu
