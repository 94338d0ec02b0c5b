// On the CPU, each bucket is collected from all batches and sorted in cache into its range of the
// scan, which grows as the batches are freed.

#include "mapmaking/scan/sort_kernel.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/grouping.h"
#include "base/parallel.h"
#include "mapmaking/scan/lazy_signal.h"
#include "mapmaking/scan/pointing_functors.h"
#include "ops/segments/segment_functors.h"

namespace skytape {
namespace {

struct Bucket {
  PixelRange range;    // in the scan
  double scatter = 0;  // Σ w (signal - pixel mean)²

  double get_rms() const { return std::sqrt(scatter / static_cast<double>(range.size())); }
};

struct PixelEntry {
  std::int32_t pixel;
  Index end;
  double mean;
  Polarisation polarisation;
};

// Writes a bucket's observations, with the differences in units of their own rms. Returns its
// observed pixels, whose indices in the scan are not yet known.
std::vector<PixelEntry> collect_bucket(const SortBuckets& sort, Index index, Bucket& bucket,
                                       UninitialisedVector<double>& signal) {
  const ScanColumns& scan = sort.scan;
  const Index start = bucket.range.first;
  const Index key_count = sort.layout.get_bucket_size();
  const Index first_key = sort.input.buckets[index] * key_count;
  const double inverse_scale = 1 / sort.weight_scale;
  std::vector<Index> offsets(key_count + 1);
  const ExtraColumnWriter extras(scan, start);
  group_by_key(
      offsets,
      [&](const auto& emit) {
        for (const BucketedBatch& batch : sort.input.batches) {
          for (Index i = batch.offsets[index]; i < batch.offsets[index + 1]; ++i) {
            emit(batch.rows[i].key - first_key, std::tie(batch, batch.rows[i]));
          }
        }
      },
      [&](Index total) { signal.resize(total); },
      [&](Index slot, const auto& item) {
        const auto& [batch, row] = item;
        scan.ring[start + slot] = batch.ring_indices[row.ring];
        scan.phase[start + slot] = row.phase;
        scan.weight[start + slot] = scale_weight(row.weight, batch.weight_unit * inverse_scale);
        signal[slot] = row.signal;
        if (!batch.extras.empty()) extras.write(slot, batch.extras[&row - batch.rows.data()]);
      });

  const float* weight = scan.weight.data() + start;
  const Segments keys{offsets.data(), key_count, 0, bucket.range.size()};
  UninitialisedVector<double> means(key_count);
  std::vector<Polarisation> polarisation(scan.is_polarised ? key_count : 0);
  const auto reduce = [&]<class Functor>(const Functor& functor) {
    ReduceSegments<Functor>{keys, functor}.reduce_range(0, key_count);
  };
  if (scan.is_polarised) {
    const StokesWeights pointing{weight, extras.q_weight, extras.u_weight};
    reduce(FitInputSky{pointing, signal.data(), means.data(), polarisation.data()});
    reduce(SubtractInputPolarisation{pointing, polarisation.data(), signal.data()});
  } else {
    reduce(WeightedMean<double>{keys, weight, signal.data(), means.data()});
  }
  const Index first_pixel = first_key % sort.layout.get_first_masked_key();
  std::vector<PixelEntry> pixels;
  double scatter = 0;
  for (Index k = 0; k < key_count; ++k) {
    const Index last = offsets[k + 1];
    if (offsets[k] == last) continue;
    const double mean = means[k];
    for (Index i = offsets[k]; i < last; ++i) scatter += weight[i] * square(signal[i] -= mean);
    pixels.push_back({static_cast<std::int32_t>(first_pixel + k), start + last, mean,
                      scan.is_polarised ? polarisation[k] : Polarisation()});
  }
  bucket.scatter = scatter;
  const double scale = scatter > 0 ? 1 / bucket.get_rms() : 0;
  std::ranges::transform(signal, scan.difference.begin() + start,
                         [=](double value) { return static_cast<float>(scale * value); });
  return pixels;
}

// Returns the memory of the first `count` values to the system. A batch of time-ordered data spans
// only one or two huge pages, so this frees ordinary pages.
template <class T>
void release_front(UninitialisedVector<T>& values, std::size_t count) {
  static const auto page_bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  void* first = values.data();
  std::size_t bytes = std::min(count, values.size()) * sizeof(T);
  if (std::align(page_bytes, page_bytes, first, bytes) == nullptr) return;
  madvise(first, bytes / page_bytes * page_bytes, MADV_DONTNEED);
}

void rescale_differences(const SortBuckets& sort, const std::vector<Bucket>& buckets) {
  double scatter = 0;
  for (const Bucket& bucket : buckets) scatter += bucket.scatter;
  const double signal_scale = sort.choose_signal_scale(scatter);
  parallel_for(std::ssize(buckets), [&](Index b) {
    const auto factor = static_cast<float>(buckets[b].get_rms() / signal_scale);
    for (float& value :
         sort.scan.difference.subspan(buckets[b].range.first, buckets[b].range.size())) {
      value *= factor;
    }
  });
}

}  // namespace

void SortBuckets::on_cpu(Context& context) const {
  const Index bucket_count = std::ssize(input.buckets);
  std::vector<Bucket> buckets(bucket_count);
  for (const BucketedBatch& batch : input.batches) {
    for (Index b = 0; b < bucket_count; ++b) {
      buckets[b].range.first += batch.offsets[b];
      buckets[b].range.last += batch.offsets[b + 1];
    }
  }
  scan.allocate_observations(context, bucket_count > 0 ? buckets.back().range.last : 0);
  const Index capacity = std::min(scan.size(), grid_pixel_count);  // costs only what is written
  scan.pixel = {context, capacity};
  scan.mean = {context, capacity};
  if (scan.is_polarised) scan.polarisation = {context, capacity};
  scan.offsets = {context, capacity + 1};
  scan.offsets[0] = 0;
  const Index group_size = ceil_div(bucket_count, 32);
  Index pixel_count = 0;
  for (Index first = 0; first < bucket_count; first += group_size) {
    const Index count = std::min(group_size, bucket_count - first);
    std::vector<std::vector<PixelEntry>> entries(count);
    parallel_for(
        count, [] { return UninitialisedVector<double>(); },
        [&](Index k, UninitialisedVector<double>& signal) {
          entries[k] = collect_bucket(*this, first + k, buckets[first + k], signal);
        });
    for (Index k = 0; k < count; ++k) {
      buckets[first + k].range.first_pixel = pixel_count;
      buckets[first + k].range.last_pixel = pixel_count += std::ssize(entries[k]);
    }
    parallel_for(count, [&](Index k) {
      for (Index p = buckets[first + k].range.first_pixel; const PixelEntry& entry : entries[k]) {
        scan.pixel[p] = entry.pixel;
        scan.mean[p] = entry.mean;
        if (scan.is_polarised) scan.polarisation[p] = entry.polarisation;
        scan.offsets[++p] = entry.end;
      }
    });
    for (BucketedBatch& batch : input.batches) {
      release_front(batch.rows, batch.offsets[first + count]);
      release_front(batch.extras, batch.offsets[first + count]);
    }
  }
  input.batches.clear();
  scan.pixel = scan.pixel.slice(0, pixel_count);
  scan.mean = scan.mean.slice(0, pixel_count);
  if (scan.is_polarised) scan.polarisation = scan.polarisation.slice(0, pixel_count);
  scan.offsets = scan.offsets.slice(0, pixel_count + 1);
  for (Index b = 0; b < bucket_count && input.buckets[b] < layout.fit_bucket_count; ++b) {
    scan.fit_pixel_count = buckets[b].range.last_pixel;
  }
  rescale_differences(*this, buckets);
}

}  // namespace skytape
