#pragma once

// Functors of the signal templates and of their joint solve. A term's amplitudes have the shape
// [term, group], where a group is a detector or the whole scan.

#include <cstdint>

#include "mapmaking/scan/pointing_functors.h"

namespace skytape {

// Keeps rounding errors from growing in the null space, as a fraction of FᵀWF's diagonal.
inline constexpr double kRidge = 1e-6;

struct AddOffsets {
  const std::int32_t* cell;
  const float* offsets;
  float* signal;
  SKYTAPE_PORTABLE void operator()(Index i) const { signal[i] += offsets[cell[i]]; }
};
SKYTAPE_KERNEL(ForEach<AddOffsets>);

struct PreconditionOffsets {
  const float* weight;
  float penalty;
  const float* residual;
  float* result;

  SKYTAPE_PORTABLE void operator()(Index k) const {
    result[k] = weight[k] > 0 ? residual[k] / (weight[k] + penalty) : 0;
  }
};
SKYTAPE_KERNEL(ForEach<PreconditionOffsets>);

struct GatherGroups {
  const std::int32_t* ring_groups;
  const std::int32_t* ring;
  std::int32_t* groups;
  SKYTAPE_PORTABLE void operator()(Index i) const { groups[i] = ring_groups[ring[i]]; }
};
SKYTAPE_KERNEL(ForEach<GatherGroups>);

struct AddTerm {
  const std::int32_t* groups;  // or null for one group
  const float* amplitudes;
  const float* term;
  float* signal;

  SKYTAPE_PORTABLE void operator()(Index i) const {
    signal[i] += amplitudes[groups != nullptr ? groups[i] : 0] * term[i];
  }
};
SKYTAPE_KERNEL(ForEach<AddTerm>);

// A matrix that couples only the terms of one group: [term, group, term].
struct TermBlocks {
  const double* elements;
  Index term_count, group_count;

  SKYTAPE_PORTABLE double multiply_row(Index row, const float* amplitudes) const {
    double sum = 0;
    for (Index k = 0; k < term_count; ++k) {
      sum += elements[row * term_count + k] * amplitudes[k * group_count + row % group_count];
    }
    return sum;
  }
};

struct PreconditionTerms {
  TermBlocks inverse;
  const float* residual;
  float* result;

  SKYTAPE_PORTABLE void operator()(Index row) const {
    result[row] = static_cast<float>(inverse.multiply_row(row, residual));
  }
};
SKYTAPE_KERNEL(ForEach<PreconditionTerms>);

// Adds one term's PᵀW F to a table of shape [group, pixel, Stokes component].
struct SumTermByPixel {
  Segments pixels;
  StokesWeights pointing;
  const std::int32_t* groups;  // or null for one group
  const float* term;
  Index group_stride;
  float* table;  // from the chunk's first pixel

  SKYTAPE_PORTABLE void operator()(Index p) const {
    const bool is_polarised = pointing.q_weight != nullptr;
    const Index end = pixels.get_end(p);
    for (Index i = pixels.get_begin(p); i < end;) {
      const Index group = groups != nullptr ? groups[i] : 0;
      StokesVector<double> sums{};
      for (; i < end && (groups == nullptr || groups[i] == group); ++i) {
        const double value = static_cast<double>(pointing.weight[i]) * term[i];
        sums.i += value;
        if (!is_polarised) continue;
        sums.q += value * pointing.q_weight[i];
        sums.u += value * pointing.u_weight[i];
      }
      float* entry = table + group * group_stride + (is_polarised ? 3 * p : p);
      entry[0] += static_cast<float>(sums.i);
      if (!is_polarised) continue;
      entry[1] += static_cast<float>(sums.q);
      entry[2] += static_cast<float>(sums.u);
    }
  }
};
SKYTAPE_KERNEL(ForEach<SumTermByPixel>);

// sums = tableᵀ amplitudes, for a table of shape [amplitude, column].
struct CombineTableRows {
  const float* table;
  const float* amplitudes;
  Index amplitude_count, column_count;
  float* sums;

  SKYTAPE_PORTABLE void operator()(Index column) const {
    float sum = 0;
    for (Index k = 0; k < amplitude_count; ++k) {
      sum += table[k * column_count + column] * amplitudes[k];
    }
    sums[column] = sum;
  }
};
SKYTAPE_KERNEL(ForEach<CombineTableRows>);

struct TableRowTimesVector {
  const float* table;
  const float* vector;

  SKYTAPE_PORTABLE double operator()(Element element) const {
    return static_cast<double>(table[element.flat_index]) * vector[element.column];
  }
};
SKYTAPE_KERNEL(SumRows<TableRowTimesVector>);

// The block of FᵀWF between the terms and the offsets: [term, offset].
struct TermOffsetBlock {
  const double* elements;
  Index term_count, group_count, offset_count;
};

struct MultiplyOffsetRows {
  const float* crossing_product;
  const float* weight;
  const float* amplitudes;  // the offsets, then the terms
  TermOffsetBlock coupling;
  const std::int32_t* offset_groups;
  float* product;

  SKYTAPE_PORTABLE void operator()(Index k) const {
    const float* term_amplitudes = amplitudes + coupling.offset_count;
    double sum = crossing_product[k] + kRidge * weight[k] * amplitudes[k];
    for (Index term = 0; term < coupling.term_count; ++term) {
      sum += coupling.elements[term * coupling.offset_count + k] *
             term_amplitudes[term * coupling.group_count + offset_groups[k]];
    }
    product[k] = static_cast<float>(sum);
  }
};
SKYTAPE_KERNEL(ForEach<MultiplyOffsetRows>);

// Each segment is one amplitude's range of `coupling.elements`.
struct MultiplyTermRows {
  const float* sky_product;
  const float* amplitudes;  // the offsets, then the terms
  TermOffsetBlock coupling;
  TermBlocks gram;
  float* product;  // of the terms

  SKYTAPE_PORTABLE double operator()(Index row, Index i) const {
    return coupling.elements[i] *
           amplitudes[i - row / coupling.group_count * coupling.offset_count];
  }
  SKYTAPE_PORTABLE void finish(Index row, double sum) const {
    product[row] = static_cast<float>(
        sum + gram.multiply_row(row, amplitudes + coupling.offset_count) - sky_product[row]);
  }
};
SKYTAPE_KERNEL(ReduceSegments<MultiplyTermRows>);

}  // namespace skytape
