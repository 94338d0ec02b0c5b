#pragma once

// A float32 matrix product with implicit operands. A Product provides load_left(row, k),
// load_right(k, column) and store(row, column, sum). Its kLeftAlongK and kRightAlongK state whether
// the operand is contiguous in k, for coalescing.

#include <bit>

#include "ops/cuda/sum_columns.cuh"

namespace skytape::gpu {

// Division of numbers below 2^31 as one multiplication, for index arithmetic in inner loops.
class FastDivisor {
 public:
  explicit FastDivisor(Index value)
      : value_(narrow(value)),
        shift_(31 + static_cast<int>(std::bit_width<std::uint64_t>(value - 1))),
        inverse_(static_cast<std::uint32_t>(((std::uint64_t{1} << shift_) - 1) / value + 1)) {}

  __device__ int value() const { return value_; }
  __device__ int quotient(int n) const {
    return static_cast<int>(std::uint64_t{inverse_} * static_cast<std::uint32_t>(n) >> shift_);
  }
  __device__ int remainder(int n) const { return n - quotient(n) * value_; }

 private:
  int value_;
  int shift_;
  std::uint32_t inverse_;
};

struct ProductShape {
  ProductShape(Index m, Index n, Index k)
      : row_count(narrow(m)), column_count(narrow(n)), term_count(narrow(k)) {}
  int row_count, column_count, term_count;
};

// A block computes 64 × 32 sums, 4 × 4 per thread, from 32 terms at a time.
inline constexpr int kProductRows = 64, kProductColumns = 32, kProductTerms = 32;
inline constexpr int kProductThreads = kProductRows * kProductColumns / 16;

template <int kSize>
struct alignas(float4) Panel {
  // Fills the panel with value(first + i, first_k + k), or with zero outside the matrix.
  template <bool kAlongK, class Value>
  __device__ void fill(int first, int size, int first_k, int term_count, const Value& value) {
#pragma unroll 8
    for (int iteration = 0; iteration < kSize * kProductTerms / kProductThreads; ++iteration) {
      const int slot = iteration * kProductThreads + thread_index();
      const int i = kAlongK ? slot / kProductTerms : slot % kSize;
      const int k = kAlongK ? slot % kProductTerms : slot / kSize;
      const bool is_inside = first + i < size && first_k + k < term_count;
      const float element = value(is_inside ? first + i : 0, is_inside ? first_k + k : 0);
      values[k][i] = is_inside ? element : 0;
    }
  }
  __device__ float4 load_vector(int k, int i) const {
    return *reinterpret_cast<const float4*>(&values[k][i]);
  }

  float values[kProductTerms][kSize + 4];
};

struct Panels {
  Panel<kProductRows> left;
  Panel<kProductColumns> right;
};

// With several partitions, each sums a subset of the terms into `partial_sums`.
template <class Product>
__global__ void __launch_bounds__(kProductThreads, 4)
    matrix_product_kernel(ProductShape shape, int partition_count,
                          const __grid_constant__ Product product, float* partial_sums) {
  Panels& panels = *get_shared_memory<Panels>();
  const int tiles_per_row = (shape.column_count + kProductColumns - 1) / kProductColumns;
  const int partition = block_index() % partition_count;
  const int top = block_index() / partition_count / tiles_per_row * kProductRows;
  const int left = block_index() / partition_count % tiles_per_row * kProductColumns;
  const int row = thread_index() / (kProductColumns / 4) * 4;
  const int column = thread_index() % (kProductColumns / 4) * 4;

  float4 sums[4] = {};
  for (int first = partition * kProductTerms; first < shape.term_count;
       first += partition_count * kProductTerms) {
    panels.left.fill<Product::kLeftAlongK>(top, shape.row_count, first, shape.term_count,
                                           [&](int i, int k) { return product.load_left(i, k); });
    panels.right.fill<Product::kRightAlongK>(
        left, shape.column_count, first, shape.term_count,
        [&](int i, int k) { return product.load_right(k, i); });
    __syncthreads();
#pragma unroll 8
    for (int k = 0; k < kProductTerms; ++k) {
      const float4 a = panels.left.load_vector(k, row);
      const float4 b = panels.right.load_vector(k, column);
      sums[0] = sums[0] + a.x * b;
      sums[1] = sums[1] + a.y * b;
      sums[2] = sums[2] + a.z * b;
      sums[3] = sums[3] + a.w * b;
    }
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const float4 v = sums[i / 4];
    const float sum = i % 4 == 0 ? v.x : i % 4 == 1 ? v.y : i % 4 == 2 ? v.z : v.w;
    const int y = top + row + i / 4;
    const int x = left + column + i % 4;
    if (y >= shape.row_count || x >= shape.column_count) continue;
    if (partition_count == 1) {
      product.store(y, x, sum);
    } else {
      partial_sums[(Index{partition} * shape.row_count + y) * shape.column_count + x] = sum;
    }
  }
}

template <class Product>
struct StoreProduct {
  Product product;
  FastDivisor column_count;
  __device__ void operator()(Index i, float sum) const {
    product.store(column_count.quotient(static_cast<int>(i)),
                  column_count.remainder(static_cast<int>(i)), sum);
  }
};

// If the result has too few tiles to saturate the GPU, the terms are split between blocks.
template <class Product>
void multiply_matrices(Context& context, ProductShape shape, const Product& product) {
  const Index tile_count =
      ceil_div(shape.row_count, kProductRows) * ceil_div(shape.column_count, kProductColumns);
  if (tile_count == 0) return;
  const Index partition_count =
      std::max<Index>(1, std::min(get_block_limit(context, 4) / tile_count,
                                  ceil_div(shape.term_count, 2 * kProductTerms)));
  const Array<float> partial_sums(
      context, partition_count > 1 ? partition_count * shape.row_count * shape.column_count : 0);
  run_kernel(context, matrix_product_kernel<Product>,
             {tile_count * partition_count, sizeof(Panels), kProductThreads}, shape,
             narrow(partition_count), product, partial_sums.data());
  if (partition_count > 1) {
    sum_partitions(context, partial_sums, partition_count,
                   StoreProduct<Product>{product, FastDivisor(shape.column_count)});
  }
}

}  // namespace skytape::gpu
