// Kernels on segments of samples: broadcast, scatter and the two forms of the crossing matrix.

#include "ops/cpu/partitions.h"
#include "ops/segments/segment_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/segments.cpp"
#include <hwy/foreach_target.h>

#include "ops/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skytape::HWY_NAMESPACE {
namespace {

constexpr Index kEntriesPerPartition = 8192;

struct RowRange {
  Index first, last;
};

// Row lengths vary by thousands, so partitions balance the entry count plus kRowCost per row.
RowRange get_row_range(Partition partition, const Index* offsets, Index row_count) {
  constexpr Index kRowCost = 8;
  const auto find_row = [&](Index cost) {
    return std::partition_point(offsets, offsets + row_count,
                                [&](const Index& offset) {
                                  return offset + kRowCost * (&offset - offsets) < cost;
                                }) -
           offsets;
  };
  const Index total = offsets[row_count] + kRowCost * row_count;
  return {find_row(partition.get_begin(total)), find_row(partition.get_end(total))};
}

// Rows are processed in batches of at most this many entries. Gather and scatter are branch-free
// loops over a batch; only the reduction between them is per row.
constexpr Index kBatchEntries = 1024;
constexpr Index kBatchRows = 64;

Index get_batch_size(const CrossingRows& table) {
  return round_up(std::max(kBatchEntries, table.max_row_length), kLanes) + kLanes;
}

Index find_batch_end(const CrossingRows& table, Index row, Index limit) {
  Index last = std::min(row + kBatchRows, limit);
  while (last > row + 1 && table.offsets[last] - table.offsets[row] > kBatchEntries) {
    last = (row + last) / 2;
  }
  return last;
}

// values[i] = cells[cell[i]] and terms[i] = weight[i] · values[i] for a range of entries. Scalar
// loads are faster than the gather instruction. Prefetches the entries of the next batch.
void gather_terms(const CrossingPass& pass, Index start, Index size, float* HWY_RESTRICT values,
                  float* HWY_RESTRICT terms) {
  constexpr Index kLineLength = 16;
  constexpr Index kPrefetchDistance = kBatchEntries;
  const std::int32_t* cell = pass.table.cell + start;
  const float* weight = pass.table.weight + start;
  const float* cells = pass.cells;
  Index i = 0;
  for (; i + kLineLength <= size; i += kLineLength) {
    __builtin_prefetch(cell + i + kPrefetchDistance);
    __builtin_prefetch(weight + i + kPrefetchDistance);
    for (Index k = i; k < i + kLineLength; ++k) values[k] = cells[cell[k]];
  }
  for (; i < size; ++i) values[i] = cells[cell[i]];
  for (i = 0; i < size; ++i) terms[i] = weight[i] * values[i];
}

// Returns the sum in every lane.
HWY_INLINE Vec sum_terms(const float* terms, Index begin, Index end) {
  Vec sum = zero();
  for (; begin + kLanes < end; begin += kLanes) sum = sum + load(terms + begin);
  return hn::SumOfLanes(kFloatTag, sum + LaneMask(end - begin).load(terms + begin));
}

// These two write the sky that fits a row at each of its entries. The buffers start at entry
// `start`, and the next row overwrites the excess lanes.
HWY_INLINE void fit_row_mean(const CrossingPass& pass, Index row, Index start, const float* terms,
                             float* fitted) {
  const Index begin = pass.table.offsets[row] - start;
  const Index end = pass.table.offsets[row + 1] - start;
  Vec sum = sum_terms(terms, begin, end);
  if (pass.pixel_sky != nullptr) sum = sum + splat(pass.pixel_sky[row]);
  const Vec mean = splat(pass.table.factor[row]) * sum;
  if (pass.pixel_sky != nullptr) pass.pixel_sky[row] = hn::GetLane(mean);
  for (Index i = begin; i < end; i += kLanes) store(mean, fitted + i);
}

HWY_INLINE void fit_row_stokes(const CrossingPass& pass, Index row, Index start, const float* terms,
                               float* fitted) {
  const CrossingRows& table = pass.table;
  const Index begin = table.offsets[row];
  const Index end = table.offsets[row + 1];
  // The table has no padding after its last entry.
  const auto load_column = [&](const float* column, Index i) HWY_ATTR {
    if (i + kLanes <= table.entry_count) return load(column + i);
    std::array<float, kLanes> padded{};
    std::copy(column + i, column + end, padded.begin());
    return load(padded.data());
  };
  Vec sum_i = zero();
  Vec sum_q = zero();
  Vec sum_u = zero();
  for (Index i = begin; i < end; i += kLanes) {
    const Vec term = LaneMask(end - i).load(terms + (i - start));
    sum_i = sum_i + term;
    sum_q = hn::MulAdd(term, load_column(table.q_weight, i), sum_q);
    sum_u = hn::MulAdd(term, load_column(table.u_weight, i), sum_u);
  }
  const StokesVector<float> sky =
      pass.solve_row(row, {hn::GetLane(hn::SumOfLanes(kFloatTag, sum_i)),
                           hn::GetLane(hn::SumOfLanes(kFloatTag, sum_q)),
                           hn::GetLane(hn::SumOfLanes(kFloatTag, sum_u))});
  for (Index i = begin; i < end; i += kLanes) {
    const Vec partial = hn::MulAdd(splat(sky.q), load_column(table.q_weight, i), splat(sky.i));
    store(hn::MulAdd(splat(sky.u), load_column(table.u_weight, i), partial), fitted + (i - start));
  }
}

void multiply_segmented(const CrossingPass pass, Partition partition, float* product,
                        float* batch) {
  const CrossingRows& table = pass.table;
  const RowRange rows = get_row_range(partition, table.offsets, table.row_count);
  float* values = batch;
  float* terms = values + get_batch_size(table);
  float* means = terms + get_batch_size(table);
  for (Index row = rows.first; row < rows.last;) {
    const Index start = table.offsets[row];
    const Index last = find_batch_end(table, row, rows.last);
    const Index size = table.offsets[last] - start;
    const std::int32_t* cell = table.cell + start;
    const float* weight = table.weight + start;
    gather_terms(pass, start, size, values, terms);
    if (table.solver != nullptr) {
      for (; row < last; ++row) fit_row_stokes(pass, row, start, terms, means);
    } else {
      for (; row < last; ++row) fit_row_mean(pass, row, start, terms, means);
    }
    for (Index i = 0; i < size; ++i) terms[i] = weight[i] * (values[i] - means[i]);
    for (Index i = 0; i < size; ++i) product[cell[i]] += terms[i];
  }
}

void multiply_paired(const CrossingPass pass, Partition partition, float* batch) {
  const CrossingRows& table = pass.table;
  const RowRange rows = get_row_range(partition, table.offsets, table.row_count);
  float* terms = batch + get_batch_size(table);
  for (Index row = rows.first; row < rows.last;) {
    const Index start = table.offsets[row];
    const Index last = find_batch_end(table, row, rows.last);
    gather_terms(pass, start, table.offsets[last] - start, batch, terms);
    for (; row < last; ++row) {
      pass.product[row] =
          hn::GetLane(sum_terms(terms, table.offsets[row] - start, table.offsets[row + 1] - start));
    }
  }
}

}  // namespace

void segmented_crossings(Context& context, const CrossingPass& pass) {
  const Index partition_count = choose_partition_count(
      pass.table.entry_count / std::max(kEntriesPerPartition, pass.cell_count / 2));
  const PartitionBuffers products(context, partition_count - 1, pass.cell_count);
  const PartitionBuffers batches(context, partition_count, 3 * get_batch_size(pass.table));
  run_partitions(partition_count, [&](Partition partition) {
    float* product = partition.index == 0
                         ? pass.product
                         : products.get_buffer({partition.index - 1, partition_count - 1});
    std::fill_n(product, pass.cell_count, 0.0F);
    multiply_segmented(pass, partition, product, batches.get_buffer(partition));
  });
  products.add_to(pass.product, pass.cell_count);
}

void paired_crossings(Context& context, const CrossingPass& pass) {
  const Index partition_count =
      choose_partition_count(pass.table.entry_count / kEntriesPerPartition);
  const PartitionBuffers batches(context, partition_count, 2 * get_batch_size(pass.table));
  run_partitions(partition_count, [&](Partition partition) {
    multiply_paired(pass, partition, batches.get_buffer(partition));
  });
}

}  // namespace skytape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skytape {
HWY_EXPORT(segmented_crossings);
HWY_EXPORT(paired_crossings);

void SegmentedCrossings::on_cpu(Context& context) const {
  HWY_DYNAMIC_DISPATCH(segmented_crossings)(context, pass);
}
void PairedCrossings::on_cpu(Context& context) const {
  HWY_DYNAMIC_DISPATCH(paired_crossings)(context, pass);
}

// Fixed-length blocks avoid a length-dependent branch. The next segment overwrites the excess.
void BroadcastSegments::on_cpu(Context& /*context*/) const {
  constexpr Index kBlockSize = 16;
  for (Index segment = 0; segment < segments.count; ++segment) {
    const Index begin = segments.get_begin(segment);
    const Index end = segments.get_end(segment);
    const float value = x[segment];
    if (end + kBlockSize > segments.sample_count) {
      std::fill(y + begin, y + end, value);
      continue;
    }
    for (Index i = begin; i < end; i += kBlockSize) std::fill_n(y + i, kBlockSize, value);
  }
}

void ScatterSum::on_cpu(Context& /*context*/) const {
  if (stencil.cells_per_sample == 1) {
    for (Index i = 0; i < stencil.sample_count; ++i) {
      sums[stencil.cells[i]] += get_weighted_sample(i);
    }
    return;
  }
  for (Index i = 0, k = 0; i < stencil.sample_count; ++i) {
    const double value = get_weighted_sample(i);
    for (const Index end = k + stencil.cells_per_sample; k < end; ++k) {
      sums[stencil.cells[k]] += stencil.weights[k] * value;
    }
  }
}

}  // namespace skytape
#endif
