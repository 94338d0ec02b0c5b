#include "mapmaking/templates/baselines.h"

#include <cmath>

#include "base/error.h"

namespace skytape {

void check_baseline_seconds(const Scan& scan, double seconds) {
  require(scan.has_samples,
          "{}: `baseline_seconds` needs time-ordered data, but ring files have no sample times",
          scan.source);
  for (const TimeStream& stream : scan.streams) {
    require(std::round(seconds * stream.sample_rate) >= 1,
            "{}: `baseline_seconds` is {}, but a sample lasts {:.3g} seconds", scan.source, seconds,
            1 / stream.sample_rate);
  }
}

BaselineLayout::BaselineLayout(const Scan& scan, double seconds) {
  check_baseline_seconds(scan, seconds);
  Index first_sample = 0;
  Index count = 0;
  for (std::int32_t detector = 0; const TimeStream& stream : scan.streams) {
    const double length = std::round(seconds * stream.sample_rate);
    const auto samples_per_baseline =
        static_cast<std::int32_t>(std::min<double>(length, INT32_MAX));
    std::vector<Index> bounds{0, stream.sample_count};
    bounds.append_range(stream.observation_starts);
    std::ranges::sort(bounds);
    for (std::size_t k = 1; k < bounds.size(); ++k) {
      if (bounds[k - 1] == bounds[k]) continue;
      segments_.push_back({first_sample + bounds[k - 1], static_cast<std::int32_t>(count),
                           samples_per_baseline, detector});
      count += ceil_div(bounds[k] - bounds[k - 1], samples_per_baseline);
    }
    first_sample += stream.sample_count;
    ++detector;
  }
  require(std::in_range<std::int32_t>(count),
          "{}: {} baselines exceed the limit of 2^31; increase `baseline_seconds`", scan.source,
          count);
  segments_.push_back({first_sample, static_cast<std::int32_t>(count), 1,
                       static_cast<std::int32_t>(scan.detector_count)});
}

SharedSpan<std::int32_t> BaselineLayout::find_baselines(const Scan& scan) const {
  Context& context = *scan.context;
  std::vector<std::int32_t> page_segments;
  std::int32_t segment = 0;
  for (Index first = 0; first < segments_.back().first_sample;
       first += 1 << FindBaselines::kPageBits) {
    while (segments_[segment + 1].first_sample <= first) ++segment;
    page_segments.push_back(segment);
  }
  std::vector<Index> ring_first_samples;
  ring_first_samples.reserve(scan.rings.size());
  for (const Scan::Ring& ring : scan.rings) {
    ring_first_samples.push_back(
        std::ranges::lower_bound(segments_, ring.detector, {}, &BaselineSegment::detector)
            ->first_sample);
  }
  const SharedSpan<std::int32_t> baselines(context, scan.size());
  for_each(context, scan.size(),
           FindBaselines{upload(context, segments_).data(), upload(context, page_segments).data(),
                         upload(context, ring_first_samples).data(), scan.ring.data(),
                         scan.sample.data(), baselines.data()});
  return baselines;
}

}  // namespace skytape
