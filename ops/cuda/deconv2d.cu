// The 2-D deconvolution and its gradients as three matrix products, read in place from the images.

#include "ops/cuda/matrix_product.cuh"

namespace skytape {
namespace gpu {
namespace {

constexpr int kStride = kDeconvStride, kTapCount = kDeconvTapCount, kPadding = kDeconvPadding;

struct Cell {
  int image, row, column;
};

// One weight of an input channel.
struct Tap {
  int y, x, out;
};

struct Geometry {
  explicit Geometry(const Deconv2dForward& op)
      : height(op.height),
        strip_count(op.height + 1),
        width(op.width),
        in_count(op.in_count),
        out_count(op.out_count) {}

  __device__ Cell get_cell(int i, const FastDivisor& row_count) const {
    const int line = width.quotient(i);
    return {row_count.quotient(line), row_count.remainder(line), width.remainder(i)};
  }

  // Taps are indexed in groups of four along x, then by output channel, so that consecutive indices
  // are close in both the weight and the output image.
  __device__ Tap get_tap(int i, int groups_per_row) const {
    const int group = out_count.quotient(i / 4);
    return {group / groups_per_row, group % groups_per_row * 4 + i % 4, out_count.remainder(i / 4)};
  }

  __device__ Index get_weight_offset(int in, Tap tap) const {
    return ((Index{in} * out_count.value() + tap.out) * kTapCount + tap.y) * kTapCount + tap.x;
  }

  __device__ bool has_output_row(int y) const { return y >= 0 && y < kStride * height.value(); }

  // The column may be up to one period out of range.
  __device__ Index get_output_offset(int image, int y, int x, int out) const {
    const int column_count = kStride * width.value();
    const int wrapped = x < 0 ? x + column_count : x >= column_count ? x - column_count : x;
    return ((Index{image} * kStride * height.value() + y) * column_count + wrapped) *
               out_count.value() +
           out;
  }

  FastDivisor height, strip_count, width, in_count, out_count;
};

// Rows are the 4 × 4 blocks of outputs that lie between four input cells, terms the channels of
// those four corners, and columns the outputs of a block.
struct OutputProduct {
  static constexpr bool kLeftAlongK = true, kRightAlongK = false;
  Geometry geometry;
  Deconv2dForward op;

  __device__ float load_left(int block, int k) const {
    const Cell position = geometry.get_cell(block, geometry.strip_count);
    const int corner = geometry.in_count.quotient(k);
    const int row = std::clamp(position.row - 1 + corner / 2, 0, geometry.height.value() - 1);
    const int unwrapped = position.column + corner % 2;
    const int column = unwrapped == geometry.width.value() ? 0 : unwrapped;
    return __ldg(op.x + ((position.image * op.height + row) * op.width + column) * op.in_count +
                 geometry.in_count.remainder(k));
  }
  __device__ float load_right(int k, int output) const {
    const int corner = geometry.in_count.quotient(k);
    const Tap phase = geometry.get_tap(output, 1);
    const Tap tap{phase.y + kStride * (1 - corner / 2), phase.x + kStride * (1 - corner % 2),
                  phase.out};
    return __ldg(op.weight + geometry.get_weight_offset(geometry.in_count.remainder(k), tap));
  }
  __device__ void store(int block, int output, float sum) const {
    const Cell position = geometry.get_cell(block, geometry.strip_count);
    const Tap phase = geometry.get_tap(output, 1);
    const int y = kStride * position.row - kPadding + phase.y;
    if (!geometry.has_output_row(y)) return;
    op.y[geometry.get_output_offset(position.image, y,
                                    kStride * position.column + kPadding + phase.x, phase.out)] =
        op.activation(sum + op.bias[phase.out]);
  }
};

struct OutputGradient {
  Geometry geometry;
  Deconv2dBackward pass;

  __device__ float load_gradient(Index offset) const {
    return pass.forward.activation.backward(__ldg(pass.forward.y + offset),
                                            __ldg(pass.dy + offset));
  }

  // The gradient at the output of an input cell's tap. The first and last input rows are
  // replicated, so they also receive gradients from the two outermost output rows.
  __device__ float load_tap_gradient(int cell, int tap_index) const {
    const Cell position = geometry.get_cell(cell, geometry.height);
    const Tap tap = geometry.get_tap(tap_index, 2);
    const auto load_row = [&](int row) {
      const int y = kStride * row - kPadding + tap.y;
      const bool is_inside = geometry.has_output_row(y);
      const float gradient = load_gradient(
          geometry.get_output_offset(position.image, is_inside ? y : 0,
                                     kStride * position.column - kPadding + tap.x, tap.out));
      return is_inside ? gradient : 0;
    };
    const bool is_top_edge = position.row == 0 && tap.y >= kTapCount - kPadding;
    const bool is_bottom_edge = position.row == geometry.height.value() - 1 && tap.y < kPadding;
    return load_row(position.row) +
           (is_top_edge || is_bottom_edge ? load_row(is_top_edge ? -1 : position.row + 1) : 0);
  }
};

// Rows are input cells, terms taps, and columns input channels.
struct InputGradient : OutputGradient {
  static constexpr bool kLeftAlongK = true, kRightAlongK = true;

  __device__ float load_left(int cell, int tap) const { return load_tap_gradient(cell, tap); }
  __device__ float load_right(int tap, int in) const {
    return __ldg(pass.forward.weight + geometry.get_weight_offset(in, geometry.get_tap(tap, 2)));
  }
  __device__ void store(int cell, int in, float sum) const {
    pass.dx[cell * pass.forward.in_count + in] = sum;
  }
};

// Rows are taps, terms input cells, and columns input channels.
struct WeightGradient : OutputGradient {
  static constexpr bool kLeftAlongK = false, kRightAlongK = false;

  __device__ float load_left(int tap, int cell) const { return load_tap_gradient(cell, tap); }
  __device__ float load_right(int cell, int in) const {
    return __ldg(pass.forward.x + cell * pass.forward.in_count + in);
  }
  __device__ void store(int tap, int in, float sum) const {
    pass.dlayer.weight[geometry.get_weight_offset(in, geometry.get_tap(tap, 2))] = sum;
  }
};

struct BiasGradientTerm : OutputGradient {
  __device__ float operator()(Index pixel, Index out) const {
    return load_gradient(pixel * pass.forward.out_count + out);
  }
};

}  // namespace
}  // namespace gpu

void Deconv2dForward::on_cuda(Context& context) const {
  gpu::multiply_matrices(
      context, {batch_size * (height + 1) * width, square(kDeconvStride) * out_count, 4 * in_count},
      gpu::OutputProduct{gpu::Geometry(*this), *this});
}

void Deconv2dBackward::on_cuda(Context& context) const {
  const gpu::OutputGradient gradient{gpu::Geometry(forward), *this};
  const Index cell_count = forward.batch_size * forward.height * forward.width;
  const Index tap_count = square(kDeconvTapCount) * forward.out_count;
  if (dx != nullptr) {
    gpu::multiply_matrices(context, {cell_count, forward.in_count, tap_count},
                           gpu::InputGradient{gradient});
  }
  if (dlayer.weight == nullptr) return;
  gpu::multiply_matrices(context, {tap_count, forward.in_count, cell_count},
                         gpu::WeightGradient{gradient});
  gpu::sum_columns(context, {square(kDeconvStride) * cell_count, forward.out_count},
                   gpu::BiasGradientTerm{gradient}, gpu::StoreArray{dlayer.bias});
}

}  // namespace skytape
