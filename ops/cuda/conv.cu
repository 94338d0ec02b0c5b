// The 3×3 convolution on tensor cores. The input gradient uses the same kernel with transposed,
// rotated filters. In each product, A is a filter tap (16 target × 8 source channels) and B is 8
// pixels of a row. Channels are ordered so that a lane loads channels 4t to 4t + 3 as one vector,
// and stores channels 2g and 2g + 1 as another.

#include "ops/cuda/conv_tiles.cuh"
#include "ops/cuda/for_each.cuh"

namespace skytape {
namespace gpu {
namespace {

// All taps from one chunk of channels to another, in MMA fragment order.
struct Filter {
  static constexpr int kVectorCount = kTapCount * 2 * kWarpSize;
  float4 fragments[kVectorCount];  // [tap, half of the source chunk, lane]
};

// The extent is [target chunks, source chunks · floats per Filter].
struct PackFilters {
  const float* weight;
  InputChunks inputs;
  int out_count;
  bool is_transposed;
  float* packed;

  __device__ void operator()(Element i) const {
    const int target_chunk = static_cast<int>(i.row);
    const int column = static_cast<int>(i.column);
    const int source_chunk = column / (4 * Filter::kVectorCount);
    const int tap = column / (8 * kWarpSize) % kTapCount;
    const int half = column / (4 * kWarpSize) % 2;
    const int lane = column / 4 % kWarpSize;
    const int target_offset = lane / 4 * 2 + column % 2;
    const int source_offset = lane % 4 * 4 + 2 * half + column / 2 % 2;
    const int out = is_transposed ? source_chunk * kChunkSize + source_offset
                                  : target_chunk * kChunkSize + target_offset;
    const int in = is_transposed ? inputs.get_channel(target_chunk, target_offset)
                                 : inputs.get_channel(source_chunk, source_offset);
    const Index index =
        (Index{out} * inputs.channel_count + in) * kTapCount + (is_transposed ? 8 - tap : tap);
    packed[i] = in >= 0 && out < out_count ? to_tf32(weight[index]) : 0;
  }
};

// A lane's results: for each of its rows, two neighbouring pixels in two neighbouring channels.
struct LaneSums {
  __device__ float2 get_pixel(int row, int column) const {
    return {rows[row][column], rows[row][2 + column]};
  }
  float rows[kWarpRows][4];
};

struct TargetImage {
  TargetImage(float* values, Index pixel_size)
      : data(values),
        channel_count(narrow(pixel_size)),
        is_vectorised(channel_count % 2 == 0 && is_aligned<float2>(values)) {}

  __device__ void store_pair(Index pixel, int channel, float2 pair) const {
    float* first = data + pixel * channel_count + channel;
    if (is_vectorised) {
      *reinterpret_cast<float2*>(first) = pair;
      return;
    }
    first[0] = pair.x;
    if (channel + 1 < channel_count) first[1] = pair.y;
  }

  float* data;
  int channel_count;
  bool is_vectorised;
};

// Calls visit(row, column) for the lane's pixels that lie in the image, kStep apart.
template <int kStep, class Visit>
__device__ void for_each_pixel(const Tile& tile, int y, int x, const Visit& visit) {
#pragma unroll
  for (int row = 0; row < kWarpRows; row += kStep) {
#pragma unroll
    for (int column = 0; column < 2; column += kStep) {
      if (tile.contains(y + row, x + column)) visit(row, column);
    }
  }
}

struct OutputWriter {
  TargetImage output;
  const float* bias;
  LeakyRelu activation;

  __device__ void write(const Tile& tile, int y, int x, int channel, const LaneSums& sums) const {
    if (channel >= output.channel_count) return;
    const float2 bias_pair{bias[channel],
                           channel + 1 < output.channel_count ? bias[channel + 1] : 0};
    for_each_pixel<1>(tile, y, x, [&](int row, int column) {
      const float2 sum = sums.get_pixel(row, column) + bias_pair;
      output.store_pair(tile.get_pixel(y + row, x + column), channel,
                        {activation(sum.x), activation(sum.y)});
    });
  }
};

// The adjoint of InputReader.
struct InputGradientWriter {
  TargetImage dx, dskip;
  Resample x_resample;
  int skip_start;

  __device__ void write(const Tile& tile, int y, int x, int channel, const LaneSums& sums) const {
    const bool is_x = channel < skip_start;
    const TargetImage target = is_x ? dx : dskip;
    const Resample resample = is_x ? x_resample : Resample::kNone;
    if (!is_x) channel -= skip_start;
    if (target.data == nullptr || channel >= target.channel_count) return;
    if (resample == Resample::kNone) {
      for_each_pixel<1>(tile, y, x, [&](int row, int column) {
        target.store_pair(tile.get_pixel(y + row, x + column), channel,
                          sums.get_pixel(row, column));
      });
    } else if (resample == Resample::kUpsample) {
      for_each_pixel<2>(tile, y, x, [&](int row, int /*column*/) {
        target.store_pair(tile.get_coarse_pixel(y + row, x), channel,
                          sums.get_pixel(row, 0) + sums.get_pixel(row, 1) +
                              sums.get_pixel(row + 1, 0) + sums.get_pixel(row + 1, 1));
      });
    } else {
      for_each_pixel<1>(tile, y, x, [&](int row, int column) {
        const float2 sum = sums.get_pixel(row, column);
        const Index first = tile.get_fine_pixel(y + row, x + column);
        for (int i = 0; i < 4; ++i) {
          target.store_pair(first + i / 2 * 2 * tile.width + i % 2, channel,
                            {sum.x / 4, sum.y / 4});
        }
      });
    }
  }
};

template <int kChunkCount>
struct ConvShared {
  SharedTile<1, kChunkSize> pixels;
  Filter filters[kChunkCount];
};

__device__ void load_filter(const Filter& source, Filter& destination) {
#pragma unroll
  for (int first = 0; first < Filter::kVectorCount; first += kConvThreads) {
    const int i = first + thread_index();
    if (i < Filter::kVectorCount) destination.fragments[i] = __ldg(&source.fragments[i]);
  }
}

// A row of pixels is loaded once for the three filter rows that use it.
template <int kChunkCount>
__device__ void multiply_chunk(const ConvShared<kChunkCount>& shared,
                               LaneSums (&sums)[kChunkCount]) {
  const ConvLane lane;
#pragma unroll
  for (int dx = 0; dx < 3; ++dx) {
    float4 pixels[kWarpRows + 2];
#pragma unroll
    for (int row = 0; row < kWarpRows + 2; ++row) {
      pixels[row] =
          shared.pixels.template at<float4>(lane.top + row, lane.left + lane.g + dx, 4 * lane.t);
    }
#pragma unroll
    for (int step = 0; step < 3 * 2 * kChunkCount; ++step) {
      const int dy = step / (2 * kChunkCount), half = step / kChunkCount % 2,
                target_chunk = step % kChunkCount;
      const float4 tap = shared.filters[target_chunk]
                             .fragments[((3 * dy + dx) * 2 + half) * kWarpSize + lane_index()];
#pragma unroll
      for (int row = 0; row < kWarpRows; ++row) {
        const float4 vector = pixels[row + dy];
        tensor_multiply_add(tap,
                            half == 0 ? float2{vector.x, vector.y} : float2{vector.z, vector.w},
                            sums[target_chunk].rows[row]);
      }
    }
  }
}

// A block computes kChunkCount chunks of channels for one tile.
template <int kChunkCount, class Reader, class Writer>
__global__ void __launch_bounds__(kConvThreads, 4)
    conv_kernel(Tiling tiles, int target_count, int source_count, const Filter* filters,
                const __grid_constant__ Reader reader, const __grid_constant__ Writer writer) {
  auto& shared = *get_shared_memory<ConvShared<kChunkCount>>();
  const int blocks_per_tile = target_count / kChunkCount;
  const Tile tile = tiles[block_index() / blocks_per_tile];
  const int first_target = block_index() % blocks_per_tile * kChunkCount;
  LaneSums sums[kChunkCount] = {};
  for (int chunk = 0; chunk < source_count; ++chunk) {
    if (chunk > 0) __syncthreads();
#pragma unroll
    for (int i = 0; i < kChunkCount; ++i) {
      load_filter(filters[(first_target + i) * source_count + chunk], shared.filters[i]);
    }
    reader.read(tile, chunk, shared.pixels);
    __syncthreads();
    multiply_chunk(shared, sums);
    finish_tensor_products();
  }
  const ConvLane lane;
#pragma unroll
  for (int i = 0; i < kChunkCount; ++i) {
    writer.write(tile, tile.top + lane.top, tile.left + lane.left + 2 * lane.t,
                 (first_target + i) * kChunkSize + 2 * lane.g, sums[i]);
  }
}

template <class Reader, class Writer>
void convolve(Context& context, const ConvForward& op, const Reader& reader, const Writer& writer) {
  constexpr bool kTransposed = std::is_same_v<Reader, GradientReader>;
  const InputChunks inputs(op);
  const int target_count = kTransposed ? inputs.count : count_chunks(op.out_channels);
  const int source_count = kTransposed ? count_chunks(op.out_channels) : inputs.count;
  const Array<Filter> filters(context, target_count * source_count);
  run_elements(context, {target_count, source_count * 4 * Filter::kVectorCount},
               PackFilters{op.weight, inputs, narrow(op.out_channels), kTransposed,
                           reinterpret_cast<float*>(filters.data())});

  // Two chunks per block halve the tile loads, but leave small images with too few blocks.
  const Tiling tiles(op);
  const Index task_count = Index{tiles.count} * target_count;
  const bool use_pairs = target_count % 2 == 0 && task_count >= get_block_limit(context, 4);
  run_kernel(context, use_pairs ? conv_kernel<2, Reader, Writer> : conv_kernel<1, Reader, Writer>,
             use_pairs ? LaunchConfig{task_count / 2, sizeof(ConvShared<2>), kConvThreads}
                       : LaunchConfig{task_count, sizeof(ConvShared<1>), kConvThreads},
             tiles, target_count, source_count, filters.data(), reader, writer);
}

}  // namespace
}  // namespace gpu

void ConvForward::on_cuda(Context& context) const {
  gpu::convolve(context, *this, gpu::InputReader(*this),
                gpu::OutputWriter{{y, out_channels}, bias, activation});
}

void ConvBackward::on_cuda(Context& context) const {
  if (dlayer.weight != nullptr) gpu::compute_conv_layer_gradient(context, *this);
  if (dx == nullptr && dskip == nullptr) return;
  gpu::convolve(context, forward, gpu::GradientReader(*this),
                gpu::InputGradientWriter{{dx, forward.x_channels},
                                         {dskip, forward.skip_channels},
                                         forward.resample,
                                         gpu::count_chunks(forward.x_channels) * gpu::kChunkSize});
}

}  // namespace skytape
