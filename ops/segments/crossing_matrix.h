#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "autograd/tensor.h"
#include "ops/segments/crossing_table.h"

namespace skytape {

// kPixelRows is the segmented form with a row for every pixel. Polarised observations always use
// it.
enum class CrossingForm : std::uint8_t { kAuto, kSegmented, kPairs, kPixelRows };

// The crossing loss is Σ w (r - r̄)² over the observations, where r is the datum minus the
// interpolated cell value and r̄ is the weighted mean of r in the pixel, or its fit by I, Q and U.
// This is the matrix of that Quadratic in the cells. It does not depend on the data.
class CrossingMatrix {
 public:
  CrossingMatrix(Context& context, const Observations& observations, Index cell_count,
                 CrossingForm form = CrossingForm::kAuto);

  // The matrix times `cells`, summed over the pixels of all ranks. Not differentiable.
  Tensor operator()(const Tensor& cells) const { return multiply(cells, nullptr); }

  // Couples the cells to another signal x. `pixel_sky` has the shape [pixel, Stokes component]. It
  // holds Σ w x (1, q_weight, u_weight), and gets the sky that best fits the cells plus x; that sky
  // is r̄ in the product. Needs has_pixel_rows().
  Tensor multiply(const Tensor& cells, float* pixel_sky) const;
  bool has_pixel_rows() const { return has_pixel_rows_; }

  Index count_entries() const;

 private:
  Index cell_count_;
  bool has_pixel_rows_ = true;
  std::optional<CrossingTable> by_pixel_, by_cell_;  // the matrix is their sum
  mutable std::shared_ptr<void> backend_state_;
};

}  // namespace skytape
