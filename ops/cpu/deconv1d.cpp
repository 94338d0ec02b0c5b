// A stack of 1-D deconvolutions, vectorised over rings because channels are few. A group of rings
// is transposed to [position, channel, ring] and passes through every layer while in cache.

#include "ops/cpu/partitions.h"
#include "ops/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/deconv1d.cpp"
#include <hwy/foreach_target.h>

#include "ops/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skytape::HWY_NAMESPACE {
namespace {

constexpr int kTileRows = 4;
constexpr int kTileVectors = kAccumulatorCount / kTileRows;
constexpr Index kGroupSize = kTileVectors * kLanes;

template <class T>
using PerLayer = std::array<T, kMaxDeconv1dLayers + 1>;

// One layer's values for a group of rings, with periodic padding at both ends.
struct Signal {
  float* data;
  Index length, channel_count;

  Index get_row_count() const { return length * channel_count; }
  Index get_size() const { return (length + 2 * kDeconvPadding) * channel_count * kGroupSize; }
  float* at(Index position) const {
    return data + (position + kDeconvPadding) * channel_count * kGroupSize;
  }
  void copy(Index source, Index destination, Index count) const {
    std::copy_n(at(source), count * channel_count * kGroupSize, at(destination));
  }

  void read(const float* rings, Index count) const {
    if (count < kGroupSize) std::fill_n(at(0), get_row_count() * kGroupSize, 0.0F);
    float* transposed = at(0);
    const Index row_count = get_row_count();
    for (Index ring = 0; ring < count; ++ring) {
      for (Index i = 0; i < row_count; ++i) {
        transposed[i * kGroupSize + ring] = rings[ring * row_count + i];
      }
    }
  }
  void write(float* rings, Index count) const {
    const float* transposed = at(0);
    const Index row_count = get_row_count();
    for (Index ring = 0; ring < count; ++ring) {
      for (Index i = 0; i < row_count; ++i) {
        rings[ring * row_count + i] = transposed[i * kGroupSize + ring];
      }
    }
  }
};

// A layer's weights as the two matrices that the passes multiply by, both with rows innermost.
struct PackedWeights {
  float* forward;   // [2 · in] × [4 · out], then the bias for each of those 4 · out rows
  float* backward;  // [8 · out] × [in, padded]

  static Index get_forward_size(const Deconv1dLayer& layer) {
    return (2 * layer.in_count + 1) * kDeconvStride * layer.out_count;
  }
  static Index get_backward_size(const Deconv1dLayer& layer) {
    return kDeconvTapCount * layer.out_count * round_up(layer.in_count, kTileRows);
  }
};

class PackedLayers {
 public:
  PackedLayers(Context& context, const Deconv1dForward& op) {
    for (int i = 0; i < op.layer_count; ++i) {
      const Deconv1dLayer& layer = op.layers[i];
      storage_[i] = {context, PackedWeights::get_forward_size(layer) +
                                  PackedWeights::get_backward_size(layer)};
      std::fill_n(storage_[i].data(), storage_[i].size(), 0.0F);
      packed_[i] = {storage_[i].data(),
                    storage_[i].data() + PackedWeights::get_forward_size(layer)};
      pack(layer, packed_[i]);
    }
  }
  const PackedWeights& operator[](int layer) const { return packed_[layer]; }

 private:
  static void pack(const Deconv1dLayer& layer, const PackedWeights& packed) {
    const Index row_count = kDeconvStride * layer.out_count;
    for (Index i = 0; i < layer.get_weight_size(); ++i) {
      const Index tap = i % kDeconvTapCount;
      const Index out = i / kDeconvTapCount % layer.out_count;
      const Index in = i / kDeconvTapCount / layer.out_count;
      const Index input = (tap < kDeconvStride ? layer.in_count : 0) + in;
      packed.forward[input * row_count + tap % kDeconvStride * layer.out_count + out] =
          layer.weight[i];
      packed.backward[(tap * layer.out_count + out) * round_up(layer.in_count, kTileRows) + in] =
          layer.weight[i];
    }
    for (Index row = 0; row < row_count; ++row) {
      packed.forward[2 * layer.in_count * row_count + row] = layer.bias[row % layer.out_count];
    }
  }

  PerLayer<Array<float>> storage_;
  PerLayer<PackedWeights> packed_{};
};

using Tile = Vec[kTileRows][kTileVectors];

HWY_INLINE void clear_tile(Tile& tile) {
  for (auto& row : tile) {
    for (Vec& sum : row) sum = zero();
  }
}

// tile[r] += Σ_k weights[k · stride + r] · inputs[k]
HWY_INLINE void multiply_add(const float* weights, Index stride, const float* inputs, Index depth,
                             Tile& tile) {
  Index k = 0;
  do {
    for (int r = 0; r < kTileRows; ++r) {
      const Vec weight = splat(weights[k * stride + r]);
      for (int v = 0; v < kTileVectors; ++v) {
        tile[r][v] = hn::MulAdd(weight, load(inputs + k * kGroupSize + v * kLanes), tile[r][v]);
      }
    }
  } while (++k < depth);
}

void run_layer(const Deconv1dLayer layer, const float* packed, const Signal x, const Signal y) {
  const Index row_count = kDeconvStride * layer.out_count;
  const float* bias = packed + 2 * layer.in_count * row_count;
  const Vec slope = splat(layer.activation.slope);
  x.copy(0, x.length, 1);
  for (Index i = 0; i < x.length; ++i) {
    float* outputs = y.at(kDeconvStride * i + kDeconvPadding);
    for (Index row = 0; row < row_count; row += kTileRows) {
      Tile tile;
      for (int r = 0; r < kTileRows; ++r) {
        for (int v = 0; v < kTileVectors; ++v) tile[r][v] = splat(bias[row + r]);
      }
      multiply_add(packed + row, row_count, x.at(i), 2 * layer.in_count, tile);
      for (int r = 0; r < kTileRows; ++r) {
        for (int v = 0; v < kTileVectors; ++v) {
          store(activate(tile[r][v], slope), outputs + (row + r) * kGroupSize + v * kLanes);
        }
      }
    }
  }
  y.copy(y.length, 0, kDeconvPadding);
}

// Backpropagates dy through the layer and through the activation, of `x_slope`, that produced x.
void compute_input_gradient(const float* packed, const Signal x, float x_slope, const Signal dy,
                            const Signal dx) {
  for (Index i = 0; i < x.length; ++i) {
    for (Index row = 0; row < x.channel_count; row += kTileRows) {
      Tile tile;
      clear_tile(tile);
      multiply_add(packed + row, round_up(x.channel_count, kTileRows),
                   dy.at(kDeconvStride * i - kDeconvPadding), kDeconvTapCount * dy.channel_count,
                   tile);
      for (int r = 0; r < kTileRows; ++r) {
        if (row + r >= x.channel_count) continue;
        for (int v = 0; v < kTileVectors; ++v) {
          const Index offset = (row + r) * kGroupSize + v * kLanes;
          store(activate_backward(load(x.at(i) + offset), tile[r][v], splat(x_slope)),
                dx.at(i) + offset);
        }
      }
    }
  }
}

// `sums` holds a vector for each weight, as [in, tap, out], then one for each bias.
void add_layer_gradient(const Signal x, const Signal dy, float* sums) {
  const Index window_size = kDeconvTapCount * dy.channel_count;
  for (Index in = 0; in < x.channel_count; in += kTileRows) {
    for (Index column = 0; column < window_size; column += kTileVectors) {
      Tile tile;
      clear_tile(tile);
      for (Index i = 0; i < x.length; ++i) {
        const float* inputs = x.at(i) + in * kGroupSize;
        const float* outputs = dy.at(kDeconvStride * i - kDeconvPadding) + column * kGroupSize;
#pragma GCC unroll 1
        for (Index ring = 0; ring < kGroupSize; ring += kLanes) {
          for (int r = 0; r < kTileRows; ++r) {
            const Vec input = load(inputs + r * kGroupSize + ring);
            for (int v = 0; v < kTileVectors; ++v) {
              tile[r][v] = hn::MulAdd(input, load(outputs + v * kGroupSize + ring), tile[r][v]);
            }
          }
        }
      }
      for (int r = 0; r < kTileRows; ++r) {
        if (in + r >= x.channel_count) continue;  // padding rows
        for (int v = 0; v < kTileVectors; ++v) {
          float* sum = sums + ((in + r) * window_size + column + v) * kLanes;
          store(load(sum) + tile[r][v], sum);
        }
      }
    }
  }
  for (Index out = 0; out < dy.channel_count; ++out) {
    Vec bias_sums[kTileVectors];
    for (Vec& bias_sum : bias_sums) bias_sum = zero();
    for (Index i = 0; i < dy.length; ++i) {
      for (int v = 0; v < kTileVectors; ++v) {
        bias_sums[v] = bias_sums[v] + load(dy.at(i) + out * kGroupSize + v * kLanes);
      }
    }
    float* sum = sums + (x.channel_count * window_size + out) * kLanes;
    for (const Vec& bias_sum : bias_sums) store(load(sum) + bias_sum, sum);
  }
}

void store_layer_gradient(const Deconv1dLayer& layer, const float* sums, LayerGradient gradient) {
  for (Index in = 0; in < layer.in_count; ++in) {
    for (Index tap = 0; tap < kDeconvTapCount; ++tap) {
      for (Index out = 0; out < layer.out_count; ++out, sums += kLanes) {
        gradient.weight[(in * layer.out_count + out) * kDeconvTapCount + tap] =
            sum_lanes(load(sums));
      }
    }
  }
  for (Index out = 0; out < layer.out_count; ++out) {
    gradient.bias[out] = sum_lanes(load(sums + out * kLanes));
  }
}

// The input and every layer's output, contiguous in memory.
struct Signals : PerLayer<Signal> {
  explicit Signals(const Deconv1dForward& op, float* memory = nullptr) : PerLayer<Signal>{} {
    at(0) = {nullptr, op.layers[0].length, op.layers[0].in_count};
    for (int i = 0; i < op.layer_count; ++i) {
      at(i + 1) = {nullptr, kDeconvStride * op.layers[i].length, op.layers[i].out_count};
    }
    for (int i = 0; i <= op.layer_count; ++i) {
      if (memory != nullptr) at(i).data = memory + float_count;
      float_count += at(i).get_size();
    }
  }
  Index float_count = 0;
};

void run_layers(const Deconv1dForward& op, const PackedLayers& packed, const Signals& signals,
                int layer_count, Index ring, Index count) {
  signals[0].read(op.x + ring * signals[0].get_row_count(), count);
  for (int i = 0; i < layer_count; ++i) {
    run_layer(op.layers[i], packed[i].forward, signals[i], signals[i + 1]);
  }
}

// The offset of each layer's gradient sums, followed by the total size.
PerLayer<Index> get_sum_offsets(const Deconv1dForward& op) {
  PerLayer<Index> offsets{};
  for (int i = 0; i < op.layer_count; ++i) {
    offsets[i + 1] =
        offsets[i] + (op.layers[i].get_weight_size() + op.layers[i].out_count) * kLanes;
  }
  return offsets;
}

void backpropagate_rings(const Deconv1dBackward& pass, const PackedLayers& packed, float* memory,
                         float* sums, Partition partition) {
  const Deconv1dForward& op = pass.forward;
  const Signals signals(op, memory);
  const Signals gradients(op, memory + signals.float_count);
  const PerLayer<Index> offsets = get_sum_offsets(op);
  for (Index ring = partition.get_begin(op.ring_count); ring < partition.get_end(op.ring_count);
       ring += kGroupSize) {
    const Index count = std::min(kGroupSize, partition.get_end(op.ring_count) - ring);
    run_layers(op, packed, signals, op.layer_count - 1, ring, count);
    gradients[op.layer_count].read(pass.dy + ring * gradients[op.layer_count].get_row_count(),
                                   count);
    for (int i = op.layer_count - 1; i >= 0; --i) {
      const Signal& dy = gradients[i + 1];
      dy.copy(0, dy.length, kDeconvPadding);
      dy.copy(dy.length - kDeconvPadding, -kDeconvPadding, kDeconvPadding);
      if (pass.dlayers[i].weight != nullptr) add_layer_gradient(signals[i], dy, sums + offsets[i]);
      compute_input_gradient(packed[i].backward, signals[i],
                             i > 0 ? op.layers[i - 1].activation.slope : 1, dy, gradients[i]);
    }
    if (pass.dx != nullptr) {
      gradients[0].write(pass.dx + ring * gradients[0].get_row_count(), count);
    }
  }
}

}  // namespace

void deconv1d_forward(Context& context, const Deconv1dForward& op) {
  const PackedLayers packed(context, op);
  const Index partition_count = choose_partition_count(op.ring_count / kGroupSize);
  const PartitionBuffers memory(context, partition_count, Signals(op).float_count);
  run_partitions(partition_count, [&](Partition partition) {
    const Signals signals(op, memory.get_buffer(partition));
    for (Index ring = partition.get_begin(op.ring_count); ring < partition.get_end(op.ring_count);
         ring += kGroupSize) {
      const Index count = std::min(kGroupSize, partition.get_end(op.ring_count) - ring);
      run_layers(op, packed, signals, op.layer_count, ring, count);
      signals[op.layer_count].write(op.y + ring * signals[op.layer_count].get_row_count(), count);
    }
  });
}

void deconv1d_backward(Context& context, const Deconv1dBackward& pass) {
  const Deconv1dForward& op = pass.forward;
  const PackedLayers packed(context, op);
  const PerLayer<Index> offsets = get_sum_offsets(op);
  const Index partition_count = choose_partition_count(op.ring_count / kGroupSize);
  const PartitionBuffers memory(context, partition_count, 2 * Signals(op).float_count);
  const PartitionBuffers sums(context, partition_count, offsets[op.layer_count]);
  run_partitions(partition_count, [&](Partition partition) {
    backpropagate_rings(pass, packed, memory.clear_buffer(partition), sums.clear_buffer(partition),
                        partition);
  });
  if (pass.dlayers[0].weight == nullptr) return;
  const float* total = sums.sum_buffers();
  for (int i = 0; i < op.layer_count; ++i) {
    store_layer_gradient(op.layers[i], total + offsets[i], pass.dlayers[i]);
  }
}

}  // namespace skytape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skytape {
HWY_EXPORT(deconv1d_forward);
HWY_EXPORT(deconv1d_backward);

void Deconv1dForward::on_cpu(Context& context) const {
  HWY_DYNAMIC_DISPATCH(deconv1d_forward)(context, *this);
}
void Deconv1dBackward::on_cpu(Context& context) const {
  HWY_DYNAMIC_DISPATCH(deconv1d_backward)(context, *this);
}

}  // namespace skytape
#endif
