#pragma once

// The second half of sorting by pixel, which differs between the back ends.

#include <functional>
#include <vector>

#include "mapmaking/scan/scan_columns.h"

namespace skytape {

// How the sort keys are divided into buckets. A key is a pixel's index, plus
// fit_bucket_count · bucket size if the pixel is masked.
struct BucketLayout {
  int bucket_bits = 8;
  Index fit_bucket_count = 0, bucket_count = 0;

  Index get_bucket_size() const { return Index{1} << bucket_bits; }
  Index get_first_masked_key() const { return fit_bucket_count << bucket_bits; }
};

// A batch of observations, partitioned into buckets.
struct BucketedBatch {
  struct Row {
    double signal;
    std::int32_t key, ring;
    float phase, weight;
  };

  struct ExtraColumns {
    float q_weight, u_weight;
    std::int32_t sample;
  };

  UninitialisedVector<Row> rows;
  UninitialisedVector<ExtraColumns> extras;  // of each row, if the scan has any optional column
  std::vector<Index> offsets;                // of each of this rank's buckets
  std::vector<std::int32_t> ring_indices;    // maps Row::ring to an index into Scan::rings
  double weight_unit = 1;                    // a power of two, so that scaling is exact
};

// A weight in the scan's scale, kept positive in float32.
SKYTAPE_PORTABLE inline float scale_weight(float weight, double factor) {
  constexpr double kMinWeight = 2 * kDroppedWeight;
  return static_cast<float>(weight * factor > kMinWeight ? weight * factor : kMinWeight);
}

// Writes the optional columns of a scan, which are null if absent.
struct ExtraColumnWriter {
  ExtraColumnWriter(const ScanColumns& scan, Index first)
      : q_weight(get_optional_data(scan.q_weight, first)),
        u_weight(get_optional_data(scan.u_weight, first)),
        sample(get_optional_data(scan.sample, first)) {}

  float* q_weight;
  float* u_weight;
  std::int32_t* sample;

  SKYTAPE_PORTABLE void write(Index i, BucketedBatch::ExtraColumns extra) const {
    if (sample != nullptr) sample[i] = extra.sample;
    if (q_weight == nullptr) return;
    q_weight[i] = extra.q_weight;
    u_weight[i] = extra.u_weight;
  }
};

struct BucketedBatches {
  std::vector<BucketedBatch> batches;  // in the order of the files
  std::vector<Index> buckets;          // this rank's
};

// Sorts the batches' rows by key into `scan`, and frees them. `scan.pixel` gets the keys' pixels.
struct SortBuckets {
  BucketedBatches& input;
  BucketLayout layout;
  Index grid_pixel_count;
  double weight_scale;
  // Takes this rank's Σ w (signal - pixel mean)², and returns the unit of the differences.
  std::function<double(double)> choose_signal_scale;
  ScanColumns& scan;

  void on_cpu(Context& context) const;
  void on_cuda(Context& context) const;
};

}  // namespace skytape
