#pragma once

#include "base/portable.h"

namespace skytape {

inline constexpr Index kPanelWidth = 16;

constexpr Index pad_to_panel(Index size) { return round_up(size, kPanelWidth); }

// A matrix stored as row-major panels of 16 columns. Adjacent rows and columns are at fixed
// offsets, so a product needs one pointer for each operand, transposed or not.
struct PanelMatrix {
  float* data;
  Index row_count;

  float* at(Index row, Index column) const {
    return data + (column & -kPanelWidth) * row_count + row * kPanelWidth +
           (column & (kPanelWidth - 1));
  }
  PanelMatrix slice_rows(Index row) const { return {data + row * kPanelWidth, row_count}; }
};

// Consecutive matrices of equal size. One cache line of padding between them avoids set conflicts.
struct PanelStack {
  float* data;
  Index row_count;
  Index column_count;

  Index get_stride() const { return row_count * column_count + kPanelWidth; }
  PanelMatrix operator[](Index i) const { return {data + i * get_stride(), row_count}; }
  static Index get_size(Index count, Index row_count, Index column_count) {
    return count * PanelStack{nullptr, row_count, column_count}.get_stride();
  }
};

}  // namespace skytape
