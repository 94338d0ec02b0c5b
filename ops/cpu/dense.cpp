#include "ops/cpu/partitions.h"
#include "ops/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/dense.cpp"
#include <hwy/foreach_target.h>

#include "ops/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skytape::HWY_NAMESPACE {
namespace {

// The horizontal sums of kCount vectors, each as kLanes / kCount partial sums in adjacent lanes.
template <Index kCount>
HWY_INLINE Vec fold_lanes(const Vec* vectors) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kCount > 1) {
    const Vec low = fold_lanes<kCount / 2>(vectors);
    const Vec high = fold_lanes<kCount / 2>(vectors + kCount / 2);
    return hn::ConcatEven(kFloatTag, high, low) + hn::ConcatOdd(kFloatTag, high, low);
  }
#endif
  return vectors[0];
}

// Vectorised over the inputs: the only large dense layer is the UNet's head, with few outputs.
void compute_outputs(const DenseForward dense, Partition partition) {
  const Index last = partition.get_end(dense.row_count);
  for (Index first = partition.get_begin(dense.row_count); first < last; first += kLanes) {
    for (Index out = 0; out < dense.out_count; ++out) {
      Vec products[kLanes];
      for (Vec& product : products) product = zero();
      for (Index in = 0; in < dense.in_count; in += kLanes) {
        const LaneMask mask(dense.in_count - in);
        const Vec weight = mask.load(dense.weight + out * dense.in_count + in);
#pragma GCC unroll 16
        for (Index lane = 0; lane < kLanes; ++lane) {
          const float* x = dense.x + HWY_MIN(first + lane, last - 1) * dense.in_count;
          products[lane] = hn::MulAdd(mask.load(x + in), weight, products[lane]);
        }
      }
      HWY_ALIGN float sums[kLanes];
      store(fold_lanes<kLanes>(products) + splat(dense.bias[out]), sums);
      for (Index row = first; row < HWY_MIN(first + kLanes, last); ++row) {
        dense.y[row * dense.out_count + out] = sums[row - first];
      }
    }
  }
}

void compute_input_gradient(const DenseBackward pass, Index first, Index last) {
  const DenseForward& dense = pass.forward;
  for (Index row = first; row < last; ++row) {
    for (Index in = 0; in < dense.in_count; in += kLanes) {
      const LaneMask mask(dense.in_count - in);
      Vec sum = zero();
      for (Index out = 0; out < dense.out_count; ++out) {
        sum = hn::MulAdd(splat(pass.dy[row * dense.out_count + out]),
                         mask.load(dense.weight + out * dense.in_count + in), sum);
      }
      mask.store(sum, pass.dx + row * dense.in_count + in);
    }
  }
}

// `sums` holds the weight's gradient, then the bias's.
void add_layer_gradient(const DenseBackward pass, Index first, Index last, float* sums) {
  const DenseForward& dense = pass.forward;
  for (Index out = 0; out < dense.out_count; ++out) {
    for (Index in = 0; in < dense.in_count; in += kLanes) {
      const LaneMask mask(dense.in_count - in);
      Vec sum = zero();
      float dbias = 0;
      for (Index row = first; row < last; ++row) {
        const float dy = pass.dy[row * dense.out_count + out];
        sum = hn::MulAdd(splat(dy), mask.load(dense.x + row * dense.in_count + in), sum);
        dbias += dy;
      }
      float* dweight = sums + out * dense.in_count + in;
      mask.store(mask.load(dweight) + sum, dweight);
      if (in == 0) sums[dense.out_count * dense.in_count + out] += dbias;
    }
  }
}

Index count_partitions(const DenseForward& dense) {
  return choose_partition_count(dense.row_count / 256);
}

}  // namespace

void dense_forward(const DenseForward& dense) {
  run_partitions(count_partitions(dense),
                 [&](Partition partition) { compute_outputs(dense, partition); });
}

void dense_backward(Context& context, const DenseBackward& pass) {
  constexpr Index kRowsInCache = 256;
  const DenseForward& dense = pass.forward;
  const Index weight_count = dense.out_count * dense.in_count;
  const PartitionBuffers sums(context, count_partitions(dense), weight_count + dense.out_count);
  run_partitions(count_partitions(dense), [&](Partition partition) {
    float* local_sums = sums.clear_buffer(partition);
    for (Index row = partition.get_begin(dense.row_count); row < partition.get_end(dense.row_count);
         row += kRowsInCache) {
      const Index last = std::min(row + kRowsInCache, partition.get_end(dense.row_count));
      if (pass.dx != nullptr) compute_input_gradient(pass, row, last);
      if (pass.dlayer.weight != nullptr) add_layer_gradient(pass, row, last, local_sums);
    }
  });
  if (pass.dlayer.weight == nullptr) return;
  const float* total = sums.sum_buffers();
  std::copy_n(total, weight_count, pass.dlayer.weight);
  std::copy_n(total + weight_count, dense.out_count, pass.dlayer.bias);
}

}  // namespace skytape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skytape {
HWY_EXPORT(dense_forward);
HWY_EXPORT(dense_backward);

void DenseForward::on_cpu(Context& /*context*/) const {
  HWY_DYNAMIC_DISPATCH(dense_forward)(*this);
}
void DenseBackward::on_cpu(Context& context) const {
  HWY_DYNAMIC_DISPATCH(dense_backward)(context, *this);
}

}  // namespace skytape
#endif
