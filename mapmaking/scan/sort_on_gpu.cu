// On a GPU, the rows are uploaded once and radix-sorted by key.

#include "mapmaking/scan/pointing_functors.h"
#include "mapmaking/scan/sort_kernel.h"
#include "ops/cuda/group_by_key.h"
#include "ops/cuda/reductions.cuh"
#include "ops/segments/segment_functors.h"

namespace skytape {
namespace gpu {
namespace {

using Row = BucketedBatch::Row;

// Converts a batch's ring indices and weights to the scan's.
struct NormaliseRows {
  const std::int32_t* ring_indices;
  double weight_factor;
  Row* rows;
  std::uint64_t* keys;

  __device__ void operator()(Index i) const {
    rows[i].ring = ring_indices[rows[i].ring];
    rows[i].weight = scale_weight(rows[i].weight, weight_factor);
    keys[i] = rows[i].key;
  }
};

struct GatherRows {
  const Row* rows;
  const BucketedBatch::ExtraColumns* extras;  // or null
  const Index* order;
  ExtraColumnWriter extra_writer;
  std::int32_t* ring;
  float* phase;
  float* weight;
  double* signal;

  __device__ void operator()(Index i) const {
    const Row row = rows[order[i]];
    ring[i] = row.ring;
    phase[i] = row.phase;
    weight[i] = row.weight;
    signal[i] = row.signal;
    if (extras != nullptr) extra_writer.write(i, extras[order[i]]);
  }
};

struct NarrowKeys {
  const std::uint64_t* keys;
  std::int32_t* narrowed;
  __device__ void operator()(Index p) const { narrowed[p] = static_cast<std::int32_t>(keys[p]); }
};

struct SubtractPixelMeans {
  const double* mean;
  double* signal;

  __device__ double operator()(Index p, Index i) const { return signal[i] -= mean[p]; }
  __device__ void finish(Index /*pixel*/, double /*sum*/) const {}
};

struct WeightedSquare {
  const float* weight;
  const double* signal;
  __device__ double operator()(Index i) const { return weight[i] * square(signal[i]); }
};

struct ScaleDifferences {
  double factor;
  const double* signal;
  float* difference;
  __device__ void operator()(Index i) const {
    difference[i] = static_cast<float>(factor * signal[i]);
  }
};

// Fills in all of the scan but its means and differences, and returns the sorted signal.
Array<double> sort_rows(Context& context, const SortBuckets& sort) {
  Index size = 0;
  for (const BucketedBatch& batch : sort.input.batches) size += std::ssize(batch.rows);
  const Array<Row> rows(context, size);
  Array<BucketedBatch::ExtraColumns> extras;
  if (sort.scan.is_polarised || sort.scan.has_samples) extras = {context, size};
  const Array<std::uint64_t> keys(context, size);
  Index first = 0;
  for (BucketedBatch& batch : sort.input.batches) {
    const Index count = std::ssize(batch.rows);
    rows.slice(first, count).write(batch.rows);
    if (extras) extras.slice(first, count).write(batch.extras);
    const Array<std::int32_t> ring_indices(context, batch.ring_indices);
    run_elements(context, count,
                 NormaliseRows{ring_indices.data(), batch.weight_unit / sort.weight_scale,
                               rows.data() + first, keys.data() + first});
    first += count;
    batch = {};
  }

  const DistinctKeys pixels = group_distinct_keys(
      keys, count_key_bits(sort.layout.bucket_count << sort.layout.bucket_bits));
  ScanColumns& scan = sort.scan;
  scan.offsets = pixels.offsets;
  scan.allocate_observations(context, size);
  const Array<double> signal(context, size);
  run_elements(
      context, size,
      GatherRows{rows.data(), extras.data(), pixels.order.data(), ExtraColumnWriter(scan, 0),
                 scan.ring.data(), scan.phase.data(), scan.weight.data(), signal.data()});
  const SharedSpan<std::int32_t> pixel_keys(context, pixels.keys.size());
  run_elements(context, pixels.keys.size(), NarrowKeys{pixels.keys.data(), pixel_keys.data()});
  scan.pixel = pixel_keys.to_host(context);
  const Index first_masked_key = sort.layout.get_first_masked_key();
  const auto masked = std::lower_bound(scan.pixel.begin(), scan.pixel.end(), first_masked_key);
  scan.fit_pixel_count = masked - scan.pixel.begin();
  for (auto key = masked; key != scan.pixel.end(); ++key) {
    *key -= static_cast<std::int32_t>(first_masked_key);
  }
  return signal;
}

}  // namespace
}  // namespace gpu

void SortBuckets::on_cuda(Context& context) const {
  const Array<double> signal = gpu::sort_rows(context, *this);
  scan.mean = {context, std::ssize(scan.pixel)};
  const Segments pixels{scan.offsets.data(), scan.pixel_count(), 0, scan.size()};
  if (scan.is_polarised) {
    scan.polarisation = {context, scan.pixel_count()};
    const StokesWeights pointing{scan.weight.data(), scan.q_weight.data(), scan.u_weight.data()};
    reduce_segments(
        context, pixels,
        FitInputSky{pointing, signal.data(), scan.mean.data(), scan.polarisation.data()});
    reduce_segments(context, pixels,
                    SubtractInputPolarisation{pointing, scan.polarisation.data(), signal.data()});
  } else {
    reduce_segments(
        context, pixels,
        WeightedMean<double>{pixels, scan.weight.data(), signal.data(), scan.mean.data()});
  }
  gpu::run_segments(context, pixels, gpu::SubtractPixelMeans{scan.mean.data(), signal.data()});
  const Array<double> scatter(context, std::vector<double>(1));
  AccumulateRows<gpu::WeightedSquare>{
      scan.size(), {scan.weight.data(), signal.data()}, scatter.data()}
      .on_cuda(context);
  const double signal_scale = choose_signal_scale(scatter.read()[0]);
  gpu::run_elements(context, scan.size(),
                    gpu::ScaleDifferences{1 / signal_scale, signal.data(), scan.difference.data()});
}

}  // namespace skytape
