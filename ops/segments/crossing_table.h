#pragma once

// Reduces observations to the rows that the crossing matrix's kernels read. All spans are in
// device memory.

#include <cstdint>

#include "ops/segments/segment_kernels.h"
#include "ops/shared_span.h"

namespace skytape {

// The cells observed in each pixel: pixel p has the entries [offsets[p], offsets[p + 1]).
struct Observations {
  SharedSpan<Index> offsets;
  SharedSpan<std::int32_t> cell;
  SharedSpan<float> weight;             // with a positive sum in each observation
  Index cells_per_observation = 1;      // consecutive entries that are interpolated
  SharedSpan<float> constraint_weight;  // on the square of each pixel's mean; or empty
  // With three Stokes components, which exclude `constraint_weight`: for each entry and each pixel.
  SharedSpan<float> q_weight, u_weight;
  SharedSpan<StokesSolver<float>> solver;
  bool is_polarised = false;

  Index pixel_count() const { return std::ssize(offsets) - 1; }
};

// Sparse rows of (cell, weight) entries. A pixel row u of total weight H represents the matrix
// diag(u) - factor · u uᵀ, where factor = (1 - constraint_weight / H) / H. A cell row is a row of
// the crossing matrix itself.
struct CrossingTable {
  SharedSpan<Index> offsets;
  SharedSpan<std::int32_t> cell;
  SharedSpan<float> weight;
  SharedSpan<float> factor;              // of a pixel's row
  Index max_row_length = 0;              // set on the CPU only
  SharedSpan<float> q_weight, u_weight;  // as in Observations
  SharedSpan<StokesSolver<float>> solver;

  CrossingRows get_rows() const {
    return {
        std::ssize(offsets) - 1, std::ssize(cell), max_row_length,  offsets.data(),  cell.data(),
        weight.data(),           factor.data(),    q_weight.data(), u_weight.data(), solver.data()};
  }
};

// A row for each pixel, which shares the observations' memory.
CrossingTable make_pixel_rows(Context& context, const Observations& observations);

// Merges a pixel's consecutive entries of one cell, as time-ordered data have, if that saves a
// third.
Observations merge_cell_runs(Context& context, const Observations& observations);

// The entry counts of the merged pixel table and of the cell table.
struct TableSizes {
  Index merged_count, pair_count;
};

// Estimates the sizes from the cells whose index is a multiple of get_stride(). Throws InputError
// if a cell index is out of range.
struct EstimateTableSizes {
  const Observations& observations;
  Index cell_count;
  TableSizes* sizes;

  // A prime stride avoids aliasing with the grid's dimensions.
  std::int32_t get_stride() const { return cell_count > 4096 ? 251 : 31; }
  void check_cells(bool are_in_range) const;

  void on_cpu(Context& context) const;
  void on_cuda(Context& context) const;
};

// Pixel rows with one entry per distinct cell. Pixels that do not contribute have no entries.
struct MergePixelRows {
  const Observations& observations;
  Index cell_count;
  CrossingTable* table;

  void on_cpu(Context& context) const;
  void on_cuda(Context& context) const;
};

// A row for each cell, with an entry for each cell that shares a pixel with it. Pixel rows treat an
// observation's entries as separate observations; `correction_only` builds only the term that
// corrects for this.
struct BuildCellRows {
  const Observations& observations;
  Index cell_count;
  bool correction_only;
  CrossingTable* table;

  void on_cpu(Context& context) const;
  void on_cuda(Context& context) const;
};

}  // namespace skytape
