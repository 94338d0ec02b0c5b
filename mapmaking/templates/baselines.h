#pragma once

#include "mapmaking/scan/scan.h"
#include "mapmaking/templates/baseline_functors.h"

namespace skytape {

// Throws InputError unless `scan` is time-ordered data whose samples are no longer than `seconds`.
void check_baseline_seconds(const Scan& scan, double seconds);

// Divides each contiguous observation of each detector into baselines of equal length. The last
// baseline of an observation may be shorter.
class BaselineLayout {
 public:
  // The length is rounded to whole samples.
  BaselineLayout(const Scan& scan, double seconds);

  Index baseline_count() const { return segments_.back().first_baseline; }

  // In order of detector and time, with a sentinel after the last.
  const std::vector<BaselineSegment>& segments() const { return segments_; }

  // Each observation's baseline, in device memory.
  SharedSpan<std::int32_t> find_baselines(const Scan& scan) const;

 private:
  std::vector<BaselineSegment> segments_;
};

}  // namespace skytape
