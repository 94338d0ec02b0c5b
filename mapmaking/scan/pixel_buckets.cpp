#include "mapmaking/scan/pixel_buckets.h"

#include <mutex>
#include <numeric>
#include <unordered_set>

#include "base/error.h"
#include "base/grouping.h"
#include "base/parallel.h"
#include "io/system/free_memory.h"

namespace skytape {
namespace {

// A batch that this rank reads.
struct LocalBatch {
  Index detector = 0, batch = 0;
  BucketedBatch bucketed;
  std::vector<Index> numbers;  // ring numbers, indexed by Row::ring
  double total_weight = 0;
  Index undefined_count = 0, flagged_count = 0;

  void partition(RingBatch& observed, const PixelKeys& keys, bool has_extras) {
    const RingIndex numbering = index_rings(observed);
    numbers = numbering.numbers;
    undefined_count = observed.undefined_count;
    flagged_count = observed.flagged_count;
    total_weight = std::reduce(observed.weight.begin(), observed.weight.end());
    if (std::isnormal(total_weight)) bucketed.weight_unit = std::ldexp(1, std::ilogb(total_weight));
    const double inverse_unit = 1 / bucketed.weight_unit;
    UninitialisedVector<std::int32_t>& key = observed.pixel;
    for (std::int32_t& pixel : key) pixel = keys.key_by_pixel[pixel];
    bucketed.offsets.resize(keys.bucket_count + 1);
    group_by_key(
        bucketed.offsets,
        [&](const auto& emit) {
          for (Index i = 0; i < observed.size(); ++i) emit(key[i] >> keys.bucket_bits, i);
        },
        [&](Index total) {
          bucketed.rows.resize(total);
          bucketed.extras.resize(has_extras ? total : 0);
        },
        [&](Index slot, Index i) {
          bucketed.rows[slot] = {observed.signal[i], key[i], numbering.indices[i],
                                 observed.phase[i],
                                 static_cast<float>(observed.weight[i] * inverse_unit)};
          if (!has_extras) return;
          const bool is_polarised = !observed.q_weight.empty();
          bucketed.extras[slot] = {
              is_polarised ? observed.q_weight[i] : 0, is_polarised ? observed.u_weight[i] : 0,
              observed.sample.empty() ? 0 : static_cast<std::int32_t>(observed.sample[i])};
        });
  }
};

// Batches are assigned round-robin. Ranks with one batch fewer are padded with an empty one.
std::vector<LocalBatch> read_local_batches(const std::vector<Rings>& detectors,
                                           const PixelKeys& keys, const Scan& scan,
                                           const Progress& progress) {
  const Ranks& ranks = scan.ranks;
  std::vector<LocalBatch> local;
  Index batch_count = 0;
  for (Index d = 0; d < std::ssize(detectors); ++d) {
    for (Index batch = 0; batch < detectors[d].batch_count; ++batch) {
      if (batch_count++ % ranks.size() == ranks.rank()) local.push_back({d, batch});
    }
  }
  std::mutex progress_mutex;
  Index done_count = 0;
  const auto read_batches = [&](const std::vector<LocalBatch*>& subset) {
    parallel_for(
        std::ssize(subset), [] { return RingBatch(); },
        [&](Index k, RingBatch& batch) {
          detectors[subset[k]->detector].read(subset[k]->batch, batch);
          subset[k]->partition(batch, keys, scan.is_polarised || scan.has_samples);
          const std::scoped_lock lock(progress_mutex);
          progress("reading rings", ++done_count, std::ssize(local));
        });
  };
  // For a long scan, a sample of batches is read first to estimate the memory needed.
  constexpr std::size_t kSampleStep = 16;
  std::vector<LocalBatch*> sample;
  std::vector<LocalBatch*> remaining;
  for (std::size_t k = 0; k < local.size(); ++k) {
    (local.size() > 4 * kSampleStep && k % kSampleStep == 0 ? sample : remaining)
        .push_back(&local[k]);
  }
  read_batches(sample);
  double bytes = 0;
  for (const LocalBatch* sampled : sample) {
    const std::size_t batch_bytes = std::span(sampled->bucketed.rows).size_bytes() +
                                    std::span(sampled->bucketed.extras).size_bytes();
    bytes +=
        static_cast<double>(batch_bytes * remaining.size()) / static_cast<double>(sample.size());
  }
  require_memory(bytes, detectors[0].source, "sorting the scan");
  read_batches(remaining);
  local.resize(ceil_div(batch_count, ranks.size()),
               {.bucketed = {.offsets = std::vector<Index>(keys.bucket_count + 1)}});
  return local;
}

std::vector<Scan::Ring> list_rings(std::vector<LocalBatch>& local_batches, const Scan& scan) {
  std::vector<std::unordered_set<Index>> numbers(scan.detector_count);
  for (const LocalBatch& local_batch : local_batches) {
    numbers[local_batch.detector].insert(local_batch.numbers.begin(), local_batch.numbers.end());
  }
  std::vector<Scan::Ring> subset;
  for (Index d = 0; d < scan.detector_count; ++d) {
    for (const Index number : numbers[d]) subset.push_back({d, number});
  }
  std::vector<Scan::Ring> rings = concatenate_over_ranks(scan.ranks, subset);
  std::ranges::sort(rings);
  rings.erase(std::ranges::unique(rings).begin(), rings.end());
  parallel_for(std::ssize(local_batches), [&](Index k) {
    for (const Index number : local_batches[k].numbers) {
      const auto entry =
          std::ranges::lower_bound(rings, Scan::Ring{local_batches[k].detector, number});
      local_batches[k].bucketed.ring_indices.push_back(
          static_cast<std::int32_t>(entry - rings.begin()));
    }
  });
  return rings;
}

// Each rank gets a range of fitted buckets and a range of masked ones, balanced by row count.
std::vector<std::vector<Index>> assign_buckets(const std::vector<double>& row_counts,
                                               const PixelKeys& keys, Index rank_count) {
  std::vector<std::vector<Index>> buckets(rank_count);
  for (Index first = 0; first < keys.bucket_count; first += keys.fit_bucket_count) {
    const auto counts = std::span(row_counts).subspan(first, keys.fit_bucket_count);
    const double rows_per_rank =
        (std::reduce(counts.begin(), counts.end()) + 1) / static_cast<double>(rank_count);
    double prefix_sum = 0;
    for (Index bucket = first; const double count : counts) {
      buckets[static_cast<Index>((prefix_sum + count / 2) / rows_per_rank)].push_back(bucket++);
      prefix_sum += count;
    }
  }
  return buckets;
}

MessageBuffer pack_buckets(const BucketedBatch& source, const std::vector<Index>& buckets) {
  BucketedBatch subset{.offsets = {0}};
  for (const Index bucket : buckets) {
    subset.offsets.push_back(subset.offsets.back() + source.offsets[bucket + 1] -
                             source.offsets[bucket]);
  }
  if (subset.offsets.back() == 0) return {};
  subset.rows.resize(subset.offsets.back());
  subset.extras.resize(source.extras.empty() ? 0 : subset.rows.size());
  for (std::size_t k = 0; k < buckets.size(); ++k) {
    const Index first = source.offsets[buckets[k]];
    const Index count = subset.offsets[k + 1] - subset.offsets[k];
    std::copy_n(source.rows.begin() + first, count, subset.rows.begin() + subset.offsets[k]);
    if (source.extras.empty()) continue;
    std::copy_n(source.extras.begin() + first, count, subset.extras.begin() + subset.offsets[k]);
  }
  return MessageBuffer::from_arrays(subset.rows, subset.extras, subset.offsets, source.ring_indices,
                                    std::array{source.weight_unit});
}

// One batch of each rank at a time, so that memory does not double.
void send_to_owners(BucketedBatch bucketed, const std::vector<std::vector<Index>>& buckets,
                    const Ranks& ranks, std::vector<BucketedBatch>& local) {
  if (ranks.size() == 1) return local.push_back(std::move(bucketed));
  std::vector<MessageBuffer> messages(ranks.size());
  parallel_for(ranks.size(),
               [&](Index rank) { messages[rank] = pack_buckets(bucketed, buckets[rank]); });
  bucketed = {};
  for (MessageBuffer& message : ranks.exchange(std::move(messages))) {
    if (!message.has_unread_data()) continue;
    BucketedBatch& received = local.emplace_back();
    std::vector<double> unit;
    message.unpack(received.rows, received.extras, received.offsets, received.ring_indices, unit);
    received.weight_unit = unit[0];
  }
}

}  // namespace

PixelKeys::PixelKeys(const HealpixGrid& grid, const std::optional<SkyMap>& mask,
                     Index max_bucket_count)
    : key_by_pixel(grid.pixel_count()) {
  while (grid.pixel_count() > max_bucket_count << bucket_bits) ++bucket_bits;
  fit_bucket_count = ceil_div(grid.pixel_count(), get_bucket_size());
  bucket_count = mask ? 2 * fit_bucket_count : fit_bucket_count;
  constexpr Index kPixelsPerJob = 4096;
  parallel_for(ceil_div(grid.pixel_count(), kPixelsPerJob), [&](Index job) {
    const Index first = job * kPixelsPerJob;
    const auto keys =
        std::span(key_by_pixel).subspan(first, std::min(kPixelsPerJob, grid.pixel_count() - first));
    std::iota(keys.begin(), keys.end(), first);
    if (grid.supports_nested()) grid.ring_to_nested(keys);
    for (Index k = 0; mask && k < std::ssize(keys); ++k) {
      if (mask->values[first + k] < 0.5) keys[k] += static_cast<int>(get_first_masked_key());
    }
  });
}

BucketedBatches partition_into_buckets(const std::vector<Rings>& detectors, const PixelKeys& keys,
                                       Scan& scan, const Progress& progress) {
  const Ranks& ranks = scan.ranks;
  std::vector<LocalBatch> local_batches = read_local_batches(detectors, keys, scan, progress);
  std::vector<double> row_counts(keys.bucket_count);
  double total_weight = 0;
  for (const LocalBatch& local_batch : local_batches) {
    for (Index b = 0; b < keys.bucket_count; ++b) {
      row_counts[b] += static_cast<double>(local_batch.bucketed.offsets[b + 1] -
                                           local_batch.bucketed.offsets[b]);
    }
    total_weight += local_batch.total_weight;
    scan.undefined_count += local_batch.undefined_count;
    scan.flagged_count += local_batch.flagged_count;
  }
  ranks.all_reduce_sum(row_counts);
  const double count = std::reduce(row_counts.begin(), row_counts.end());
  scan.undefined_count = ranks.all_reduce_sum(scan.undefined_count);
  scan.flagged_count = ranks.all_reduce_sum(scan.flagged_count);
  scan.weight_scale = ranks.all_reduce_sum(total_weight) / count;
  require(count > 0, "{}: has no observation with a positive weight and finite values{}",
          scan.source, scan.flagged_count > 0 ? " whose FLAG is zero" : "");
  require(std::isfinite(scan.weight_scale), "{}: the weights are too large to sum", scan.source);
  scan.rings = list_rings(local_batches, scan);

  const std::vector<std::vector<Index>> buckets = assign_buckets(row_counts, keys, ranks.size());
  BucketedBatches local{.buckets = buckets[ranks.rank()]};
  for (LocalBatch& local_batch : local_batches) {
    send_to_owners(std::move(local_batch.bucketed), buckets, ranks, local.batches);
  }
  return local;
}

}  // namespace skytape
