#include "ops/segments/crossing_matrix.h"

#include "base/error.h"
#include "ops/elementwise.h"

namespace skytape {
namespace {

Index find_max_row_length(std::span<const Index> offsets) {
  Index max_length = 0;
#pragma omp parallel for reduction(max : max_length)
  for (Index row = 1; row < std::ssize(offsets); ++row) {
    max_length = std::max(max_length, offsets[row] - offsets[row - 1]);
  }
  return max_length;
}

}  // namespace

CrossingMatrix::CrossingMatrix(Context& context, const Observations& observations, Index cell_count,
                               CrossingForm form)
    : cell_count_(cell_count) {
  const Index entry_count = std::ssize(observations.cell);
  if (entry_count == 0) return;
  bool use_pairs = false;
  if (form == CrossingForm::kPixelRows || observations.is_polarised) {
    by_pixel_ = make_pixel_rows(context, merge_cell_runs(context, observations));
  } else {
    TableSizes sizes{};
    launch(context, EstimateTableSizes{observations, cell_count, &sizes});
    // Merging copies the table, so it must shrink the table enough to justify the memory.
    const bool should_merge = 3 * sizes.merged_count < 2 * entry_count;
    use_pairs = form == CrossingForm::kAuto
                    ? sizes.pair_count < (should_merge ? sizes.merged_count : entry_count)
                    : form == CrossingForm::kPairs;
    has_pixel_rows_ = !use_pairs && !should_merge;
    if (has_pixel_rows_) {
      by_pixel_ = make_pixel_rows(context, observations);
    } else if (!use_pairs) {
      launch(context, MergePixelRows{observations, cell_count, &by_pixel_.emplace()});
    }
  }
  if (by_pixel_ && context.is_cpu()) {
    by_pixel_->max_row_length = find_max_row_length(by_pixel_->offsets);
  }
  if (use_pairs || observations.cells_per_observation > 1) {
    launch(context, BuildCellRows{observations, cell_count, !use_pairs, &by_cell_.emplace()});
    if (context.is_cpu()) by_cell_->max_row_length = find_max_row_length(by_cell_->offsets);
  }
}

Index CrossingMatrix::count_entries() const {
  return (by_pixel_ ? std::ssize(by_pixel_->cell) : 0) +
         (by_cell_ ? std::ssize(by_cell_->cell) : 0);
}

Tensor CrossingMatrix::multiply(const Tensor& cells, float* pixel_sky) const {
  assert(pixel_sky == nullptr || has_pixel_rows_);
  require(cells.size() == cell_count_, "crossing matrix: expected {} cells, got shape {}",
          cell_count_, cells.shape());
  Context& context = cells.context();
  const auto make_pass = [&](const CrossingTable& table, const Tensor& product) {
    return CrossingPass{table.get_rows(), cell_count_, cells.data(), product.data(), pixel_sky};
  };
  Tensor product(context, cells.shape());
  if (by_pixel_) {
    launch(context, SegmentedCrossings{make_pass(*by_pixel_, product), &backend_state_});
  } else if (by_cell_) {
    launch(context, PairedCrossings{make_pass(*by_cell_, product)});
  } else {
    product.fill(0);
  }
  if (by_pixel_ && by_cell_) {
    const Tensor correction(context, cells.shape());
    launch(context, PairedCrossings{make_pass(*by_cell_, correction)});
    product = product + correction;
  }
  product.all_reduce_sum();
  return product;
}

}  // namespace skytape
