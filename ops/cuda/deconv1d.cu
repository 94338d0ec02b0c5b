// A stack of 1-D deconvolutions, with one kernel per pass. A block processes 32 rings through every
// layer in shared memory, as [position, channel, ring], with four rings per thread.
// A stack too large for shared memory uses a scratch array instead.

#include "ops/cuda/sum_columns.cuh"

namespace skytape {
namespace gpu {
namespace {

constexpr int kStride = kDeconvStride, kTapCount = kDeconvTapCount, kPadding = kDeconvPadding;
constexpr int kVectorCount = 8;
constexpr int kRingsPerBlock = 4 * kVectorCount;
constexpr int kPitch = kVectorCount + 1;  // avoids bank conflicts in the transpose
constexpr int kGroupCount =
    kBlockThreads / kVectorCount;  // a group is the eight lanes that cover all rings

__device__ int get_group_index() { return thread_index() / kVectorCount; }
__device__ int get_vector_index() { return thread_index() % kVectorCount; }

// The input of a layer, or the output of the last, for the rings of one block.
struct Signal {
  float4* data;
  int length, channel_count;

  __device__ int get_size() const { return length * channel_count; }
  __device__ Signal get_next(const Deconv1dLayer& layer) const {
    return {data + get_size() * kPitch, kStride * length, static_cast<int>(layer.out_count)};
  }
  __device__ Signal get_previous(const Deconv1dLayer& layer) const {
    return {data - layer.length * layer.in_count * kPitch, length / kStride,
            static_cast<int>(layer.in_count)};
  }

  // This thread's four rings. The position may be up to one period out of range.
  __device__ float4& at(int position, int channel) const {
    const int wrapped = position < 0         ? position + length
                        : position >= length ? position - length
                                             : position;
    return data[(wrapped * channel_count + channel) * kPitch + get_vector_index()];
  }

  // Calls copy(vector, offset of its first ring, remaining ring count), coalesced along a ring.
  template <class Copy>
  __device__ void transpose(Index first_ring, Index ring_count, const Copy& copy) const {
    for (int i = thread_index(); i < get_size() * kVectorCount; i += kBlockThreads) {
      const Index ring = first_ring + i / get_size() * 4;
      copy(data[i % get_size() * kPitch + i / get_size()], ring * get_size() + i % get_size(),
           ring_count - ring);
    }
  }
  __device__ void read(const float* source, Index first_ring, Index ring_count) const {
    transpose(first_ring, ring_count, [&](float4& vector, Index offset, Index remaining_count) {
      const auto ring = [&](int i) {
        return i < remaining_count ? __ldg(source + offset + i * get_size()) : 0;
      };
      vector = {ring(0), ring(1), ring(2), ring(3)};
    });
  }
  __device__ void write(float* destination, Index first_ring, Index ring_count) const {
    transpose(first_ring, ring_count, [&](float4 vector, Index offset, Index remaining_count) {
      if (remaining_count > 0) destination[offset] = vector.x;
      if (remaining_count > 1) destination[offset + get_size()] = vector.y;
      if (remaining_count > 2) destination[offset + 2 * get_size()] = vector.z;
      if (remaining_count > 3) destination[offset + 3 * get_size()] = vector.w;
    });
  }
};

__device__ void run_layer(const Deconv1dLayer& layer, Signal x, Signal y) {
  for (int task = get_group_index(); task < x.length * y.channel_count; task += kGroupCount) {
    const int position = task / y.channel_count, out = task % y.channel_count;
    const float4 bias = splat(__ldg(layer.bias + out));
    float4 sums[kStride] = {bias, bias, bias, bias};
    for (int in = 0; in < x.channel_count; ++in) {
      const float* taps = layer.weight + (in * y.channel_count + out) * kTapCount;
      const float4 current = x.at(position, in), following = x.at(position + 1, in);
#pragma unroll
      for (int k = 0; k < kStride; ++k) {
        sums[k] = sums[k] + __ldg(taps + kStride + k) * current + __ldg(taps + k) * following;
      }
    }
    const LeakyRelu activation = layer.activation;
#pragma unroll
    for (int k = 0; k < kStride; ++k) {
      y.at(kStride * position + kPadding + k, out) = {activation(sums[k].x), activation(sums[k].y),
                                                      activation(sums[k].z), activation(sums[k].w)};
    }
  }
}

// Overwrites x with the gradient with respect to the input of `x_activation`.
__device__ void compute_input_gradient(const Deconv1dLayer& layer, LeakyRelu x_activation, Signal x,
                                       Signal dy) {
  for (int task = get_group_index(); task < x.get_size(); task += kGroupCount) {
    const int position = task / x.channel_count, in = task % x.channel_count;
    float4 sum = splat(0);
    for (int out = 0; out < dy.channel_count; ++out) {
      const float* taps = layer.weight + (in * dy.channel_count + out) * kTapCount;
#pragma unroll
      for (int k = 0; k < kTapCount; ++k) {
        sum = sum + __ldg(taps + k) * dy.at(kStride * position - kPadding + k, out);
      }
    }
    x.at(position, in) = activate_backward(x_activation, x.at(position, in), sum);
  }
}

__device__ float dot(float4 a, float4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }

// Adds to `sums`, which holds the weight's gradient and then the bias's. Each group handles one
// pair of channels. Idle groups also execute, because a shuffle needs the whole warp.
__device__ void add_layer_gradient(Signal x, Signal dy, bool overwrite, float* sums) {
  const int pair_count = x.channel_count * dy.channel_count;
  for (int first = 0; first < pair_count; first += kGroupCount) {
    const int pair = first + get_group_index();
    const int in = pair / dy.channel_count, out = pair % dy.channel_count;
    float taps[kTapCount] = {};
    float4 bias = splat(0);
    for (int position = 0; pair < pair_count && position < x.length; ++position) {
      const float4 current = x.at(position, in), following = x.at(position + 1, in);
#pragma unroll
      for (int k = 0; k < kStride; ++k) {
        const float4 gradient = dy.at(kStride * position + kPadding + k, out);
        taps[kStride + k] += dot(current, gradient);
        taps[k] += dot(following, gradient);
        bias = bias + gradient;
      }
    }
    const auto add = [&](int i, float contribution, bool is_writer) {
      const float total = sum_lanes(contribution, kVectorCount);
      if (is_writer && pair < pair_count) sums[i] = overwrite ? total : sums[i] + total;
    };
#pragma unroll
    for (int k = 0; k < kTapCount; ++k) add(pair * kTapCount + k, taps[k], get_vector_index() == k);
    add(pair_count * kTapCount + out, dot(bias, splat(1)), in == 0 && get_vector_index() == 0);
  }
}

struct Workspace {
  float4* scratch;  // null for shared memory
  Index size;       // for one block

  template <bool kShared>
  __device__ Signal get_input(const Deconv1dLayer& first) const {
    return {kShared ? get_shared_memory<float4>() : scratch + block_index() * size,
            static_cast<int>(first.length), static_cast<int>(first.in_count)};
  }
};

// Returns the output of the first `layer_count` layers.
__device__ Signal run_layers(const Deconv1dForward& op, int layer_count, Index ring, Signal x) {
  x.read(op.x, ring, op.ring_count);
  __syncthreads();
  for (int i = 0; i < layer_count; ++i) {
    run_layer(op.layers[i], x, x.get_next(op.layers[i]));
    x = x.get_next(op.layers[i]);
    __syncthreads();
  }
  return x;
}

template <bool kShared>
__global__ void __launch_bounds__(kBlockThreads, 3)
    deconv1d_forward_kernel(const __grid_constant__ Deconv1dForward op, Workspace workspace) {
  for (Index ring = Index{block_index()} * kRingsPerBlock; ring < op.ring_count;
       ring += block_count() * kRingsPerBlock) {
    run_layers(op, op.layer_count, ring, workspace.get_input<kShared>(op.layers[0]))
        .write(op.y, ring, op.ring_count);
  }
}

SKYTAPE_PORTABLE Index count_parameters(const Deconv1dLayer& layer) {
  return layer.get_weight_size() + layer.out_count;
}

// Each block accumulates all layers' gradients in its own row of `partial_sums`.
template <bool kShared>
__global__ void __launch_bounds__(kBlockThreads, 3)
    deconv1d_backward_kernel(const __grid_constant__ Deconv1dBackward pass, Workspace workspace,
                             Index parameter_count, float* partial_sums) {
  const Deconv1dForward& op = pass.forward;
  const Index first_ring = Index{block_index()} * kRingsPerBlock;
  for (Index ring = first_ring; ring < op.ring_count; ring += block_count() * kRingsPerBlock) {
    Signal dy = run_layers(op, op.layer_count - 1, ring, workspace.get_input<kShared>(op.layers[0]))
                    .get_next(op.layers[op.layer_count - 1]);
    dy.read(pass.dy, ring, op.ring_count);
    __syncthreads();
    Index offset = (block_index() + 1) * parameter_count;
    for (int i = op.layer_count - 1; i >= 0; --i) {
      const Signal x = dy.get_previous(op.layers[i]);
      if (parameter_count > 0) {
        offset -= count_parameters(op.layers[i]);
        add_layer_gradient(x, dy, ring == first_ring, partial_sums + offset);
        __syncthreads();
      }
      compute_input_gradient(op.layers[i], i > 0 ? op.layers[i - 1].activation : LeakyRelu{1}, x,
                             dy);
      __syncthreads();
      dy = x;
    }
    if (pass.dx != nullptr) dy.write(pass.dx, ring, op.ring_count);
    __syncthreads();
  }
}

struct StoreStackGradient {
  Deconv1dBackward pass;

  __device__ void operator()(Index i, float sum) const {
#pragma unroll
    for (int layer = 0; layer < kMaxDeconv1dLayers; ++layer) {
      const Deconv1dLayer& config = pass.forward.layers[layer];
      if (i >= 0 && i < count_parameters(config)) {
        StoreLayerGradient{pass.dlayers[layer], config.get_weight_size()}(i, sum);
      }
      i -= count_parameters(config);
    }
  }
};

struct StackLaunch {
  StackLaunch(Context& context, const Deconv1dForward& op) {
    constexpr Index kScratchBytes = Index{1} << 28;
    Index value_count = op.layers[0].length * op.layers[0].in_count;
    for (int i = 0; i < op.layer_count; ++i) value_count += op.layers[i].get_output_size();
    workspace.size = narrow(value_count * kPitch);
    const std::size_t bytes = workspace.size * sizeof(float4);
    grid.block_count =
        std::clamp<Index>(ceil_div(op.ring_count, kRingsPerBlock), 1, get_block_limit(context, 8));
    if (bytes <= CudaDevice::from_context(context).shared_bytes_limit()) {
      grid.shared_bytes = bytes;
      return;
    }
    grid.block_count =
        std::min(grid.block_count, ceil_div(kScratchBytes, static_cast<Index>(bytes)));
    scratch = {context, grid.block_count * workspace.size};
    workspace.scratch = scratch.data();
  }

  LaunchConfig grid{};
  Workspace workspace{};
  Array<float4> scratch;
};

}  // namespace
}  // namespace gpu

void Deconv1dForward::on_cuda(Context& context) const {
  const gpu::StackLaunch stack(context, *this);
  gpu::run_kernel(
      context,
      stack.scratch ? gpu::deconv1d_forward_kernel<false> : gpu::deconv1d_forward_kernel<true>,
      stack.grid, *this, stack.workspace);
}

void Deconv1dBackward::on_cuda(Context& context) const {
  const gpu::StackLaunch stack(context, forward);
  Index parameter_count = 0;
  for (int i = 0; i < forward.layer_count && dlayers[i].weight != nullptr; ++i) {
    parameter_count += gpu::count_parameters(forward.layers[i]);
  }
  const Array<float> partial_sums(context, stack.grid.block_count * parameter_count);
  gpu::run_kernel(
      context,
      stack.scratch ? gpu::deconv1d_backward_kernel<false> : gpu::deconv1d_backward_kernel<true>,
      stack.grid, *this, stack.workspace, parameter_count, partial_sums.data());
  gpu::sum_partitions(context, partial_sums, stack.grid.block_count,
                      gpu::StoreStackGradient{*this});
}

}  // namespace skytape
