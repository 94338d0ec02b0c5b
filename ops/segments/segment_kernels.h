#pragma once

#include <cstdint>
#include <memory>

#include "ops/segments/stokes_solver.h"

namespace skytape {

// y[i] = x[s] for each sample i of segment s.
struct BroadcastSegments {
  Segments segments;
  const float* x;
  float* y;

  void on_cpu(Context& context) const;
  void on_cuda(Context& context) const;
};

// The cells that each sample reads. `weights` is null if that is one cell.
struct InterpolationStencil {
  Index sample_count, cells_per_sample;
  const std::int32_t* cells;
  const float* weights;
};

// sums[cell] += Σ stencil weight · sample_weights[i] · samples[i], over the samples that read it.
struct ScatterSum {
  InterpolationStencil stencil;
  Index cell_count;
  const float* sample_weights;  // or null for ones
  const float* samples;
  double* sums;
  std::shared_ptr<void>* backend_state;  // derived from the stencil on first use

  SKYTAPE_PORTABLE double get_weighted_sample(Index i) const {
    return (sample_weights != nullptr ? sample_weights[i] : 1.0) * samples[i];
  }

  void on_cpu(Context& context) const;
  void on_cuda(Context& context) const;
};

// A non-owning view of a CrossingTable.
struct CrossingRows {
  Index row_count, entry_count;
  Index max_row_length;  // set on the CPU only
  const Index* offsets;
  const std::int32_t* cell;
  const float* weight;
  const float* factor;
  const float* q_weight;  // these three are null with one Stokes component
  const float* u_weight;
  const StokesSolver<float>* solver;
};

// The arguments of product = matrix · cells, in either form.
struct CrossingPass {
  CrossingRows table;
  Index cell_count;
  const float* cells;
  float* product;
  float* pixel_sky;  // [row, Stokes component] or null; see SegmentedCrossings

  // The I, Q and U of a row, from the sums over its entries.
  SKYTAPE_PORTABLE StokesVector<float> solve_row(Index row, StokesVector<float> sums) const {
    if (pixel_sky == nullptr) return table.solver[row].solve(sums);
    float* sky = pixel_sky + 3 * row;
    const auto fit = table.solver[row].solve(
        StokesVector<float>{sums.i + sky[0], sums.q + sky[1], sums.u + sky[2]});
    sky[0] = fit.i;
    sky[1] = fit.q;
    sky[2] = fit.u;
    return fit;
  }
};

// A row is a pixel, with mean = factor · Σ weight · cells[cell]. Each of its entries adds
// weight · (cells[cell] - mean) to product[cell]. With three Stokes components, the row's solver
// fits I, Q and U in place of the mean. `pixel_sky` is added to the row's sums, and is then
// overwritten with the fit.
struct SegmentedCrossings {
  CrossingPass pass;
  std::shared_ptr<void>* backend_state;  // derived from the rows on first use

  void on_cpu(Context& context) const;
  void on_cuda(Context& context) const;
};

// Table rows are matrix rows: product[i] = Σ weight · cells[cell].
struct PairedCrossings {
  CrossingPass pass;

  void on_cpu(Context& context) const;
  void on_cuda(Context& context) const;
};

}  // namespace skytape
