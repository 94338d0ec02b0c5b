// Both forms of the crossing matrix. Each streams 8 bytes for an entry, once, and uses no atomics.

#include "ops/cuda/crossing_plan.h"
#include "ops/cuda/sum_segments.cuh"

namespace skytape {
namespace gpu {
namespace {

constexpr int kEntriesPerThread = kTileEntries / kBlockThreads;

struct PlanView {
  const TileStart* tiles;
  const LocalIndices* local_indices;
  const std::uint16_t* pixel_ends;
  const std::uint16_t* slot_ends;
  const std::int32_t* slot_cells;
};

// How a row's sky is fitted with one Stokes component, and with three.
struct IntensityFit {
  using Sum = float;
  using Sky = float;

  __device__ static float get_terms(const CrossingRows& /*table*/, Index /*entry*/, float term) {
    return term;
  }
  __device__ static Sky solve(const CrossingPass& pass, Index row, float sum) {
    const float factor = __ldg(pass.table.factor + row);
    if (pass.pixel_sky == nullptr) return factor * sum;
    return pass.pixel_sky[row] = factor * (sum + pass.pixel_sky[row]);
  }
  __device__ static float project(const CrossingRows& /*table*/, Index /*entry*/, Sky sky) {
    return sky;
  }
};

struct StokesFit {
  using Sum = Sums<3>;
  using Sky = StokesVector<float>;

  __device__ static Sums<3> get_terms(const CrossingRows& table, Index entry, float term) {
    return {{term, term * __ldg(table.q_weight + entry), term * __ldg(table.u_weight + entry)}};
  }
  __device__ static Sky solve(const CrossingPass& pass, Index row, Sums<3> sums) {
    return pass.solve_row(row, {static_cast<float>(sums[0]), static_cast<float>(sums[1]),
                                static_cast<float>(sums[2])});
  }
  __device__ static float project(const CrossingRows& table, Index entry, Sky sky) {
    return sky.project(__ldg(table.q_weight + entry), __ldg(table.u_weight + entry));
  }
};

template <class Fit>
struct TileShared {
  float terms[kTileEntries];   // weight · cell; then weighted residuals, by rank
  float values[kTileEntries];  // of the slots' cells
  typename Fit::Sky sky[kTilePixels];
  typename Fit::Sum warp_sums[kWarpsPerBlock];  // of an oversized tile
  std::uint16_t pixel_offsets[kTilePixels + 1];
  std::uint16_t slot_offsets[kTileEntries + 1];
};

template <class Term, class Finish>
__device__ void sum_tile_segments(const std::uint16_t* offsets, int count, const Term& term,
                                  const Finish& finish) {
  const SegmentReducer<int, std::uint16_t> reducer{
      offsets, count, choose_lane_count<int>(offsets[count], count, 12)};
  reducer.sum(warp_index(), kWarpsPerBlock, term, finish);
}

// These two functions write each slot's contribution to the product.
template <class Fit>
__device__ void multiply_tile(const CrossingPass& pass, const PlanView& plan, TileStart start,
                              TileStart end, TileShared<Fit>& shared, float* slot_sums) {
  const auto entry_count = static_cast<int>(end.entry - start.entry);
  const auto pixel_count = static_cast<int>(end.pixel - start.pixel);
  const auto slot_count = static_cast<int>(end.slot - start.slot);
  const auto for_each_entry = [&](const auto& visit) {
#pragma unroll
    for (int k = 0; k < kEntriesPerThread; ++k) {
      if (k * kBlockThreads + thread_index() < entry_count)
        visit(k, k * kBlockThreads + thread_index());
    }
  };

  LocalIndices indices[kEntriesPerThread] = {};
  float weight[kEntriesPerThread] = {};
  for_each_entry([&](int k, int i) {
    indices[k] = plan.local_indices[start.entry + i];
    weight[k] = __ldg(pass.table.weight + start.entry + i);
  });
  if (thread_index() == 0) shared.pixel_offsets[0] = shared.slot_offsets[0] = 0;
#pragma unroll 1
  for (int i = thread_index(); i < slot_count; i += kBlockThreads) {
    shared.values[i] = __ldg(pass.cells + __ldg(plan.slot_cells + start.slot + i));
    shared.slot_offsets[i + 1] = __ldg(plan.slot_ends + start.slot + i);
  }
#pragma unroll 1
  for (int i = thread_index(); i < pixel_count; i += kBlockThreads) {
    shared.pixel_offsets[i + 1] = __ldg(plan.pixel_ends + start.pixel + i);
  }
  __syncthreads();

  for_each_entry(
      [&](int k, int i) { shared.terms[i] = weight[k] * shared.values[indices[k].slot]; });
  __syncthreads();

  sum_tile_segments(
      shared.pixel_offsets, pixel_count,
      [&](int /*pixel*/, int i) {
        return Fit::get_terms(pass.table, start.entry + i, shared.terms[i]);
      },
      [&](int pixel, auto sums) {
        shared.sky[pixel] = Fit::solve(pass, start.pixel + pixel, sums);
      });
  __syncthreads();  // the sky is ready

  for_each_entry([&](int k, int i) {
    const float fitted = Fit::project(pass.table, start.entry + i, shared.sky[indices[k].pixel]);
    shared.terms[indices[k].rank] = weight[k] * (shared.values[indices[k].slot] - fitted);
  });
  __syncthreads();

  sum_tile_segments(
      shared.slot_offsets, slot_count, [&](int /*slot*/, int rank) { return shared.terms[rank]; },
      [&](int slot, float sum) { slot_sums[slot] = sum; });
}

template <class Fit>
__device__ void multiply_oversized_tile(const CrossingPass& pass, TileStart start, TileStart end,
                                        TileShared<Fit>& shared, float* slot_sums) {
  const CrossingRows& table = pass.table;
  typename Fit::Sum sum{};
  for (Index i = start.entry + thread_index(); i < end.entry; i += kBlockThreads) {
    sum = sum + Fit::get_terms(table, i, table.weight[i] * pass.cells[table.cell[i]]);
  }
  sum = sum_lanes(sum, kWarpSize);
  if (lane_index() == 0) shared.warp_sums[warp_index()] = sum;
  __syncthreads();
  sum = sum_lanes(shared.warp_sums[lane_index() % kWarpsPerBlock], kWarpsPerBlock);
  if (thread_index() == 0) shared.sky[0] = Fit::solve(pass, start.pixel, sum);
  __syncthreads();
  for (Index i = start.entry + thread_index(); i < end.entry; i += kBlockThreads) {
    slot_sums[i - start.entry] =
        table.weight[i] * (pass.cells[table.cell[i]] - Fit::project(table, i, shared.sky[0]));
  }
}

template <class Fit>
__global__ void __launch_bounds__(kBlockThreads, 4)
    segmented_crossings_kernel(CrossingPass pass, PlanView plan, float* slot_sums) {
  auto& shared = *get_shared_memory<TileShared<Fit>>();
  const TileStart start = plan.tiles[block_index()], end = plan.tiles[block_index() + 1];
  if (end.entry - start.entry > kTileEntries) {
    multiply_oversized_tile(pass, start, end, shared, slot_sums + start.slot);
  } else {
    multiply_tile(pass, plan, start, end, shared, slot_sums + start.slot);
  }
}

__global__ void __launch_bounds__(kBlockThreads)
    sum_slots_kernel(GridReducer reducer, const Index* slots, const float* slot_sums,
                     float* product) {
  reducer.sum([&](Index /*cell*/, Index i) -> double { return __ldg(slot_sums + slots[i]); },
              [&](Index cell, double sum) { product[cell] = static_cast<float>(sum); });
}

__global__ void __launch_bounds__(kBlockThreads, 4)
    paired_crossings_kernel(GridReducer reducer, CrossingPass pass) {
  const CrossingRows& table = pass.table;
  reducer.sum(
      [&](Index /*row*/, Index i) {
        return __ldg(table.weight + i) * __ldg(pass.cells + __ldg(table.cell + i));
      },
      [&](Index row, float sum) { pass.product[row] = sum; });
}

}  // namespace
}  // namespace gpu

void SegmentedCrossings::on_cuda(Context& context) const {
  if (!*backend_state) {
    *backend_state = std::make_shared<gpu::CrossingPlan>(context, pass.table, pass.cell_count);
  }
  const auto& plan = *static_cast<const gpu::CrossingPlan*>(backend_state->get());
  const Array<float> slot_sums(context, plan.slot_cells.size());
  const bool is_polarised = pass.table.solver != nullptr;
  gpu::run_kernel(
      context,
      is_polarised ? gpu::segmented_crossings_kernel<gpu::StokesFit>
                   : gpu::segmented_crossings_kernel<gpu::IntensityFit>,
      {plan.tiles.size() - 1, is_polarised ? sizeof(gpu::TileShared<gpu::StokesFit>)
                                           : sizeof(gpu::TileShared<gpu::IntensityFit>)},
      pass,
      gpu::PlanView{plan.tiles.data(), plan.local_indices.data(), plan.pixel_ends.data(),
                    plan.slot_ends.data(), plan.slot_cells.data()},
      slot_sums.data());
  const gpu::GridReducer reducer(plan.slots_by_cell.offsets.data(), pass.cell_count,
                                 slot_sums.size());
  gpu::run_kernel(context, gpu::sum_slots_kernel, {reducer.get_block_count(context)}, reducer,
                  plan.slots_by_cell.order.data(), slot_sums.data(), pass.product);
}

void PairedCrossings::on_cuda(Context& context) const {
  const gpu::GridReducer reducer(pass.table.offsets, pass.table.row_count, pass.table.entry_count);
  gpu::run_kernel(context, gpu::paired_crossings_kernel, {reducer.get_block_count(context)},
                  reducer, pass);
}

}  // namespace skytape
