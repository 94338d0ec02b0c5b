#pragma once

// Prefix sums along rows, in a fixed order: within chunks, and then across them.

#include "autograd/array.h"
#include "autograd/launch.h"

namespace skytape {

inline constexpr Index kPrefixChunkSize = 128;

// The extent is [rows, chunks per row]. The first pass only computes each chunk's total.
struct SumChunk {
  Index row_size;
  const float* terms;
  double* chunk_sums;
  double* prefix_sums;  // null in the first pass

  SKYTAPE_PORTABLE void operator()(Element i) const {
    const Index first = i.row * row_size + i.column * kPrefixChunkSize;
    const Index end = std::min(first + kPrefixChunkSize, (i.row + 1) * row_size);
    double sum = prefix_sums != nullptr ? chunk_sums[i] : 0;
    for (Index k = first; k < end; ++k) {
      sum += terms[k];
      if (prefix_sums != nullptr) prefix_sums[k] = sum;
    }
    chunk_sums[i] = sum;
  }
};
SKYTAPE_KERNEL(ForEach<SumChunk>);

// An in-place exclusive scan of each row's chunk totals.
struct OffsetChunks {
  Index chunk_count;
  double* chunk_sums;

  SKYTAPE_PORTABLE void operator()(Index row) const {
    double sum = 0;
    for (Index k = row * chunk_count; k < (row + 1) * chunk_count; ++k) {
      const double total = chunk_sums[k];
      chunk_sums[k] = sum;
      sum += total;
    }
  }
};
SKYTAPE_KERNEL(ForEach<OffsetChunks>);

// The inclusive prefix sum of each of `row_count` rows, in float64.
inline Array<double> compute_prefix_sums(const Array<float>& terms, Index row_count) {
  Context& context = terms.context();
  const Index row_size = terms.size() / row_count;
  const Extent chunks(row_count, ceil_div(row_size, kPrefixChunkSize));
  const Array<double> chunk_sums(context, chunks.rows * chunks.columns);
  Array<double> sums(context, terms.size());
  for_each(context, chunks, SumChunk{row_size, terms.data(), chunk_sums.data(), nullptr});
  for_each(context, row_count, OffsetChunks{chunks.columns, chunk_sums.data()});
  for_each(context, chunks, SumChunk{row_size, terms.data(), chunk_sums.data(), sums.data()});
  return sums;
}

}  // namespace skytape
