// The convolution's weight and bias gradient on tensor cores. In each product, A is the output's
// gradient (16 channels × 8 pixels) and B is the input under one tap (8 pixels × 8 channels).
// A block keeps all taps of 16 × 16 channels in registers while it iterates over its tiles.

#include "ops/cuda/conv_tiles.cuh"
#include "ops/cuda/sum_columns.cuh"

namespace skytape::gpu {
namespace {

constexpr int kPitch = 24;  // four neighbouring pixels start eight banks apart
constexpr int kWarpCount = kConvThreads / kWarpSize;
constexpr int kWeightCount = kChunkSize * kChunkSize * kTapCount;

struct SharedTiles {
  SharedTile<1, kPitch> x;
  SharedTile<0, kPitch> dy;
};

union SharedStorage {
  SharedTiles buffers;
  float sums[kWarpCount][kWeightCount + kChunkSize];  // [out, in, tap], then the biases
};

struct LaneSums {
  float weight[kTapCount][2][4];  // by tap and half of the input chunk
  float bias[4];
};

__device__ void add_tile(const SharedTiles& buffers, LaneSums& sums) {
  const ConvLane lane;
  const int column = lane.left + lane.t;
  float4 dy[kWarpRows];
#pragma unroll
  for (int row = 0; row < kWarpRows; ++row) {
    const auto low = buffers.dy.at<float2>(lane.top + row, column, 2 * lane.g);
    const auto high = buffers.dy.at<float2>(lane.top + row, column + 4, 2 * lane.g);
    dy[row] = {low.x, low.y, high.x, high.y};
    tensor_multiply_add(dy[row], {1, 1}, sums.bias);
  }
#pragma unroll
  for (int step = 0; step < (kWarpRows + 2) * 3 * 2; ++step) {
    const int row = step / 6, dx = step / 2 % 3, half = step % 2;
    const float2 x{buffers.x.at<float>(lane.top + row, column + dx, 8 * half + lane.g),
                   buffers.x.at<float>(lane.top + row, column + dx + 4, 8 * half + lane.g)};
#pragma unroll
    for (int tap_y = 0; tap_y < 3; ++tap_y) {
      if (row < tap_y || row - tap_y >= kWarpRows) continue;
      tensor_multiply_add(dy[row - tap_y], x, sums.weight[3 * tap_y + dx][half]);
    }
  }
}

__device__ void store_sums(const LaneSums& sums, float* destination) {
  const ConvLane lane;
#pragma unroll
  for (int i = 0; i < kTapCount * 2 * 4; ++i) {
    const int tap = i / 8, half = i / 4 % 2, element = i % 4;
    const int out = 2 * lane.g + element / 2;
    const int in = 8 * half + 2 * lane.t + element % 2;
    destination[(out * kChunkSize + in) * kTapCount + tap] = sums.weight[tap][half][element];
  }
  if (lane.t != 0) return;
  destination[kWeightCount + 2 * lane.g] = sums.bias[0];
  destination[kWeightCount + 2 * lane.g + 1] = sums.bias[2];
}

// Each partition has a row of `partial_sums`: the weight's gradient, then the bias's.
__global__ void __launch_bounds__(kConvThreads, 3)
    conv_layer_gradient_kernel(Tiling tiles, int partition_count,
                               const __grid_constant__ InputReader input,
                               const __grid_constant__ GradientReader gradient,
                               float* partial_sums) {
  SharedStorage& shared = *get_shared_memory<SharedStorage>();
  const int blocks_per_partition = block_count() / partition_count;
  const int partition = block_index() / blocks_per_partition;
  const int in_chunk = block_index() % input.chunks.count;
  const int out_chunk = block_index() % blocks_per_partition / input.chunks.count;
  LaneSums sums{};
  for (int i = partition; i < tiles.count; i += partition_count) {
    const Tile tile = tiles[i];
    input.read(tile, in_chunk, shared.buffers.x);
    gradient.read(tile, out_chunk, shared.buffers.dy);
    __syncthreads();
    add_tile(shared.buffers, sums);
    finish_tensor_products();
    __syncthreads();
  }
  store_sums(sums, shared.sums[warp_index()]);
  __syncthreads();

  const int out_count = gradient.dy.channel_count;
  const Index weights_per_output = input.chunks.channel_count * kTapCount;
  float* row = partial_sums + partition * (weights_per_output + 1) * out_count;
  for (int i = thread_index(); i < kWeightCount + kChunkSize; i += kConvThreads) {
    float sum = 0;
    for (const auto& warp_sums : shared.sums) sum += warp_sums[i];
    const int out = out_chunk * kChunkSize +
                    (i < kWeightCount ? i / (kChunkSize * kTapCount) : i - kWeightCount);
    if (out >= out_count) continue;
    if (i < kWeightCount) {
      const int in = input.chunks.get_channel(in_chunk, i / kTapCount % kChunkSize);
      if (in >= 0) row[out * weights_per_output + in * kTapCount + i % kTapCount] = sum;
    } else if (in_chunk == 0) {
      row[out_count * weights_per_output + out] = sum;
    }
  }
}

}  // namespace

void compute_conv_layer_gradient(Context& context, const ConvBackward& pass) {
  const ConvForward& op = pass.forward;
  const Tiling tiles(op);
  const InputReader input(op);
  const Index blocks_per_partition = input.chunks.count * count_chunks(op.out_channels);
  const Index partition_count = std::max<Index>(
      1, std::min<Index>(get_block_limit(context, 3) / blocks_per_partition, tiles.count));
  const Index weight_count = op.out_channels * op.get_in_channels() * kTapCount;
  const Array<float> partial_sums(context, partition_count * (weight_count + op.out_channels));
  run_kernel(context, conv_layer_gradient_kernel,
             {partition_count * blocks_per_partition, sizeof(SharedStorage), kConvThreads}, tiles,
             narrow(partition_count), input, GradientReader(pass), partial_sums.data());
  sum_partitions(context, partial_sums, partition_count,
                 StoreLayerGradient{pass.dlayer, weight_count});
}

}  // namespace skytape::gpu
