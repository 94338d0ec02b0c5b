#pragma once

// The first half of sorting by pixel: batches are partitioned into buckets of neighbouring pixels
// as they are read, and each bucket goes to the rank that will hold its pixels.

#include <optional>

#include "mapmaking/scan/scan.h"
#include "mapmaking/scan/sort_kernel.h"

namespace skytape {

// The pixels' sort keys. NESTED order gives neighbouring pixels, and so their grid cells, memory
// locality. The buckets of masked pixels come last.
struct PixelKeys : BucketLayout {
  PixelKeys(const HealpixGrid& grid, const std::optional<SkyMap>& mask, Index max_bucket_count);

  UninitialisedVector<std::int32_t> key_by_pixel;
};

// Each rank reads a subset of the batches. Sets the scan's rings, weight scale and row counts.
BucketedBatches partition_into_buckets(const std::vector<Rings>& detectors, const PixelKeys& keys,
                                       Scan& scan, const Progress& progress);

}  // namespace skytape
