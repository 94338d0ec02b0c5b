// The models' dense layers are all thin (16 to 1 on a million pixels, or 8 to 4096 on a few rows).
// They are memory-bound, so each pass is a column sum and not a tiled matrix product.

#include "ops/cuda/sum_columns.cuh"

namespace skytape {
namespace gpu {
namespace {

struct OutputTerm {
  DenseForward dense;
  __device__ float operator()(Index in, Index output) const {
    const Index out = output % dense.out_count;
    return dense.x[output / dense.out_count * dense.in_count + in] *
               dense.weight[out * dense.in_count + in] +
           (in == 0 ? dense.bias[out] : 0);
  }
};

struct InputGradientTerm {
  DenseForward dense;
  const float* dy;
  __device__ float operator()(Index out, Index input) const {
    return dy[input / dense.in_count * dense.out_count + out] *
           dense.weight[out * dense.in_count + input % dense.in_count];
  }
};

struct LayerGradientTerm {
  DenseForward dense;
  const float* dy;
  __device__ float operator()(Index row, Index parameter) const {
    const Index bias = parameter - dense.out_count * dense.in_count;
    const float x = bias < 0 ? dense.x[row * dense.in_count + parameter % dense.in_count] : 1;
    return x * dy[row * dense.out_count + (bias < 0 ? parameter / dense.in_count : bias)];
  }
};

}  // namespace
}  // namespace gpu

void DenseForward::on_cuda(Context& context) const {
  gpu::sum_columns(context, {in_count, row_count * out_count}, gpu::OutputTerm{*this},
                   gpu::StoreArray{y});
}

void DenseBackward::on_cuda(Context& context) const {
  if (dx != nullptr) {
    gpu::sum_columns(context, {forward.out_count, forward.row_count * forward.in_count},
                     gpu::InputGradientTerm{forward, dy}, gpu::StoreArray{dx});
  }
  if (dlayer.weight != nullptr) {
    const Index weight_count = forward.out_count * forward.in_count;
    gpu::sum_columns(context, {forward.row_count, weight_count + forward.out_count},
                     gpu::LayerGradientTerm{forward, dy},
                     gpu::StoreLayerGradient{dlayer, weight_count});
  }
}

}  // namespace skytape
