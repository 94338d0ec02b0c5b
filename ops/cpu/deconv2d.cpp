// The 2-D deconvolution as matrix products. The 4×4 outputs that lie between four neighbouring
// input cells depend on those four alone. A strip is the row of such blocks between two input rows:
//   strip[cell, 4×4×out] = Σ over the four corners of inputs[cell + corner, in] · filter[corner].

#include <cstring>

#include "ops/cpu/partitions.h"
#include "ops/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/deconv2d.cpp"
#include <hwy/foreach_target.h>

#include "ops/cpu/gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skytape::HWY_NAMESPACE {
namespace {

constexpr Index kCornerCount = 4;
constexpr Index kBlockSize = kDeconvStride * kDeconvStride;

// Calls visit(corner, in, column, offset) for each weight, with its offset in the weight tensor.
template <class Visit>
void for_each_weight(const Deconv2dForward& op, const Visit& visit) {
  run_partitions(
      choose_partition_count(op.in_count * op.out_count / 256), [&](Partition partition) {
        for (Index in = partition.get_begin(op.in_count); in < partition.get_end(op.in_count);
             ++in) {
          for (Index tap = 0; tap < kDeconvTapCount * kDeconvTapCount; ++tap) {
            const Index y = tap / kDeconvTapCount;
            const Index x = tap % kDeconvTapCount;
            const Index corner = (y < kDeconvStride ? 2 : 0) + (x < kDeconvStride ? 1 : 0);
            const Index column =
                (y % kDeconvStride * kDeconvStride + x % kDeconvStride) * op.out_count;
            for (Index out = 0; out < op.out_count; ++out) {
              visit(corner, in, column + out,
                    (in * op.out_count + out) * kDeconvTapCount * kDeconvTapCount + tap);
            }
          }
        }
      });
}

// One partition's buffers, and the copies between them and the images.
class Strip {
 public:
  static Index get_memory_size(const Deconv2dForward& op) {
    return PanelStack::get_size(kCornerCount, pad_to_panel(op.width) + 1,
                                pad_to_panel(op.in_count)) +
           pad_to_panel(op.width) * kBlockSize * op.out_count +
           kDeconvStride * (op.width + 1) * op.out_count + kPanelWidth;
  }

  // `memory` must be zeroed, because the padding is never written.
  Strip(const Deconv2dForward& op, float* memory)
      : op_(op),
        line_size_(kDeconvStride * op.width * op.out_count),
        rows_{memory, pad_to_panel(op.width) + 1, pad_to_panel(op.in_count)},
        blocks_{rows_[kCornerCount].data, pad_to_panel(op.width)},
        line_(blocks_.at(0, kBlockSize * op.out_count)) {}

  // Each image has height + 1 strips; the first and last use the same input row twice.
  void seek(Index image, Index strip) {
    image_ = image;
    strip_ = strip;
  }

  void run_forward(PanelStack filters, const float* bias_line) {
    read_inputs();
    for (Index corner = 0; corner < kCornerCount; ++corner) {
      (corner == 0 ? store_product : add_product)(
          get_inputs(corner), filters[corner], blocks_,
          {blocks_.row_count, get_column_count(), op_.in_count});
    }
    const Vec slope = splat(op_.activation.slope);
    for (Index y = 0; y < kDeconvStride; ++y) {
      if (!has_line(y)) continue;
      copy_line<false>(y);
      std::copy_n(line_ + line_size_, get_padding(), line_);
      float* output = op_.y + get_line_offset(y);
      for (Index i = 0; i < line_size_; i += kLanes) {
        LaneMask(line_size_ - i)
            .store(activate(load(line_ + i) + load(bias_line + i), slope), output + i);
      }
    }
  }

  void read_output_gradient(const float* dy) {
    const Vec slope = splat(op_.activation.slope);
    for (Index y = 0; y < kDeconvStride; ++y) {
      if (has_line(y)) {
        for (Index i = 0, offset = get_line_offset(y); i < line_size_;
             i += kLanes, offset += kLanes) {
          store(activate_backward(load(op_.y + offset), load(dy + offset), slope), line_ + i);
        }
      } else {
        std::fill_n(line_, line_size_, 0.0F);
      }
      std::copy_n(line_, get_padding(), line_ + line_size_);
      copy_line<true>(y);
    }
  }

  // `sums` holds the four filters' gradients, then each column's sum.
  void add_layer_gradient(PanelStack sums) {
    read_inputs();
    for (Index corner = 0; corner < kCornerCount; ++corner) {
      add_transposed_product(get_inputs(corner), blocks_, sums[corner],
                             {sums.row_count, get_column_count(), op_.width});
    }
    for (Index column = 0; column < get_column_count(); column += kLanes) {
      Vec sum = zero();
      for (Index cell = 0; cell < op_.width; ++cell) sum = sum + load(blocks_.at(cell, column));
      store(load(sums[kCornerCount].data + column) + sum, sums[kCornerCount].data + column);
    }
  }

  void add_input_gradient(PanelStack transposed_filters, float* dx) {
    for (Index corner_y = 0; corner_y < 2; ++corner_y) {
      const PanelMatrix row = rows_[2 + corner_y];
      std::fill_n(row.data, rows_.get_stride(), 0.0F);
      for (Index corner_x = 0; corner_x < 2; ++corner_x) {
        add_product(blocks_, transposed_filters[2 * corner_y + corner_x], row.slice_rows(corner_x),
                    {blocks_.row_count, rows_.column_count, get_column_count()});
      }
      for (Index cell = 0; cell <= op_.width; ++cell) {
        float* sum = dx + get_input_offset(corner_y, cell);
        for (Index in = 0; in < op_.in_count; in += kLanes) {
          const LaneMask mask(op_.in_count - in);
          mask.store(mask.load(sum + in) + load(row.at(cell, in)), sum + in);
        }
      }
    }
  }

 private:
  Index get_column_count() const { return kBlockSize * op_.out_count; }
  Index get_padding() const { return kDeconvPadding * op_.out_count; }
  PanelMatrix get_inputs(Index corner) const { return rows_[corner / 2].slice_rows(corner % 2); }

  Index get_output_row(Index y) const { return kDeconvStride * strip_ - kDeconvPadding + y; }
  bool has_line(Index y) const {
    return get_output_row(y) >= 0 && get_output_row(y) < kDeconvStride * op_.height;
  }
  Index get_line_offset(Index y) const {
    return (image_ * kDeconvStride * op_.height + get_output_row(y)) * line_size_;
  }
  Index get_input_offset(Index corner_y, Index cell) const {
    const Index row = std::clamp<Index>(strip_ - 1 + corner_y, 0, op_.height - 1);
    return ((image_ * op_.height + row) * op_.width + (cell == op_.width ? 0 : cell)) *
           op_.in_count;
  }

  void read_inputs() {
    for (Index corner_y = 0; corner_y < 2; ++corner_y) {
      for (Index cell = 0; cell <= op_.width; ++cell) {
        const float* x = op_.x + get_input_offset(corner_y, cell);
        for (Index in = 0; in < op_.in_count; in += kLanes) {
          store(LaneMask(op_.in_count - in).load(x + in), rows_[corner_y].at(cell, in));
        }
      }
    }
  }

  // Copies between row y of the blocks and the periodically padded image line.
  template <bool kToBlocks>
  void copy_line(Index y) {
    const Index block_width = kDeconvStride * op_.out_count;
    const Index cell_count = op_.width;
    for (Index i = 0; i < block_width; i += kDeconvStride) {
      float* block = blocks_.at(0, y * block_width + i);
      float* line = line_ + get_padding() + i;
      for (Index cell = 0; cell < cell_count; ++cell, block += kPanelWidth, line += block_width) {
        std::memcpy(kToBlocks ? block : line, kToBlocks ? line : block,
                    kDeconvStride * sizeof(float));
      }
    }
  }

  Deconv2dForward op_;
  Index line_size_;
  PanelStack rows_;  // the two input rows, then their gradients
  PanelMatrix blocks_;
  float* line_;
  Index image_ = 0;
  Index strip_ = 0;
};

class StripSchedule {
 public:
  StripSchedule(Context& context, const Deconv2dForward& op)
      : op_(op),
        partition_count_(choose_partition_count(op.batch_size * op.height / 4)),
        buffers_(context, partition_count_, Strip::get_memory_size(op)) {}

  Index partition_count() const { return partition_count_; }

  // Calls body(strip, partition) for the strips first, first + step, ... of each image.
  template <class Body>
  void for_each(Index first, Index step, const Body& body) const {
    const Index strips_per_image = ceil_div(op_.height + 1 - first, step);
    run_partitions(partition_count_, [&](Partition partition) {
      Strip strip(op_, buffers_.clear_buffer(partition));
      const Index count = op_.batch_size * strips_per_image;
      for (Index i = partition.get_begin(count); i < partition.get_end(count); ++i) {
        strip.seek(i / strips_per_image, first + i % strips_per_image * step);
        body(strip, partition);
      }
    });
  }

 private:
  const Deconv2dForward& op_;
  Index partition_count_;
  PartitionBuffers buffers_;
};

Index get_filters_size(const Deconv2dForward& op) {
  return PanelStack::get_size(kCornerCount, pad_to_panel(op.in_count), kBlockSize * op.out_count);
}

}  // namespace

void deconv2d_forward(Context& context, const Deconv2dForward& op) {
  const Array<float> storage(context, get_filters_size(op));
  const PanelStack filters{storage.data(), pad_to_panel(op.in_count), kBlockSize * op.out_count};
  for_each_weight(op, [&](Index corner, Index in, Index column, Index offset) {
    *filters[corner].at(in, column) = op.weight[offset];
  });
  const Array<float> bias_line(context, kDeconvStride * op.width * op.out_count);
  for (Index i = 0; i < bias_line.size(); i += op.out_count) {
    std::copy_n(op.bias, op.out_count, bias_line.data() + i);
  }
  StripSchedule(context, op).for_each(0, 1, [&](Strip& strip, Partition) {
    strip.run_forward(filters, bias_line.data());
  });
}

void deconv2d_backward(Context& context, const Deconv2dBackward& pass) {
  const Deconv2dForward& op = pass.forward;
  const Index column_count = kBlockSize * op.out_count;
  const bool is_trained = pass.dlayer.weight != nullptr;
  const Array<float> storage(context, get_filters_size(op));
  const PanelStack transposed{storage.data(), column_count, pad_to_panel(op.in_count)};
  if (pass.dx != nullptr) {
    std::fill_n(storage.data(), storage.size(), 0.0F);
    for_each_weight(op, [&](Index corner, Index in, Index column, Index offset) {
      *transposed[corner].at(column, in) = op.weight[offset];
    });
  }
  const StripSchedule strips(context, op);
  const PartitionBuffers sums(context, strips.partition_count(),
                              is_trained ? get_filters_size(op) + column_count : 0);
  const Index input_size =
      pass.dx != nullptr ? op.batch_size * op.height * op.width * op.in_count : 0;
  run_partitions(strips.partition_count(), [&](Partition partition) {
    sums.clear_buffer(partition);
    std::fill(pass.dx + partition.get_begin(input_size), pass.dx + partition.get_end(input_size),
              0.0F);
  });

  // Adjacent strips add to the same input row, so even and odd strips are separate passes.
  for (Index parity = 0; parity < 2; ++parity) {
    strips.for_each(parity, 2, [&](Strip& strip, Partition partition) {
      strip.read_output_gradient(pass.dy);
      if (is_trained) {
        strip.add_layer_gradient(
            {sums.get_buffer(partition), pad_to_panel(op.in_count), column_count});
      }
      if (pass.dx != nullptr) strip.add_input_gradient(transposed, pass.dx);
    });
  }
  if (!is_trained) return;

  const PanelStack total{sums.sum_buffers(), pad_to_panel(op.in_count), column_count};
  for_each_weight(op, [&](Index corner, Index in, Index column, Index offset) {
    pass.dlayer.weight[offset] = *total[corner].at(in, column);
  });
  std::fill_n(pass.dlayer.bias, op.out_count, 0.0F);
  for (Index i = 0; i < column_count; ++i) {
    pass.dlayer.bias[i % op.out_count] += total[kCornerCount].data[i];
  }
}

}  // namespace skytape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skytape {
HWY_EXPORT(deconv2d_forward);
HWY_EXPORT(deconv2d_backward);

void Deconv2dForward::on_cpu(Context& context) const {
  HWY_DYNAMIC_DISPATCH(deconv2d_forward)(context, *this);
}
void Deconv2dBackward::on_cpu(Context& context) const {
  HWY_DYNAMIC_DISPATCH(deconv2d_backward)(context, *this);
}

}  // namespace skytape
#endif
