#include "ops/solvers/smoothness.h"

#include "autograd/tape.h"
#include "ops/elementwise_functors.h"

namespace skytape {

Tensor add_smoothness_gradient(const Tensor& grid, const Smoothness& weights, Tensor sum) {
  require(grid.shape().rank() == 2, "smoothness: expected [rows, columns], got {}", grid.shape());
  Context& context = grid.context();
  const Index row_count = grid.shape()[0];
  const Index column_count = grid.shape()[1];
  const Index rows_per_block = weights.rows_per_block > 0 ? weights.rows_per_block : row_count;
  const Index edge_count = std::min<Index>(column_count, 2);
  const Array<float> means(context, row_count);
  sum_rows(context, {row_count, column_count}, LoadValue{grid.data()},
           1 / static_cast<float>(column_count), means.data());
  for_each(context, {row_count, column_count - edge_count},
           AddSmoothnessGradient<false>{weights, rows_per_block, column_count, grid.data(),
                                        means.data(), sum.data()});
  for_each(context, {row_count, edge_count},
           AddSmoothnessGradient<true>{weights, rows_per_block, column_count, grid.data(),
                                       means.data(), sum.data()});
  return sum;
}

Tensor compute_roughness(const Tensor& grid, const Smoothness& weights) {
  const Tensor gradient =
      add_smoothness_gradient(grid, weights, Tensor::zeros(grid.context(), grid.shape()));
  const Tensor penalty(grid.context(), {1});
  sum_rows(grid.context(), grid.size(), DotTerm{grid.data(), gradient.data()}, 1, penalty.data());
  return Tape::record(penalty, {grid}, [=](Tape& tape, const Tensor& dy) {
    for_each(grid.context(), grid.size(),
             ScaleByScalar{2, dy.data(), gradient.data(), tape.gradient(grid).data()});
  });
}

}  // namespace skytape
