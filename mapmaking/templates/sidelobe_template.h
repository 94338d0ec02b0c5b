#pragma once

#include <vector>

#include "mapmaking/rings/rings.h"
#include "mapmaking/templates/template_functors.h"
#include "ops/shared_span.h"

namespace skytape {

// A ring file as a function of ring number and phase, interpolated linearly. Its pixels are
// ignored, so it may come from another detector. It is normalised to zero mean and unit rms, and
// held in device memory.
class SidelobeTemplate {
 public:
  SidelobeTemplate(Context& context, const Rings& rings);

  TemplateView get_view() const { return {rings_.data(), samples_.data(), sectors_.data()}; }
  TemplateLine find_line(Index ring_number) const;

  const std::string& source() const { return source_; }
  const HealpixGrid& grid() const { return grid_; }
  RingRange get_ring_range() const { return {numbers_.front(), numbers_.back()}; }
  double mean() const { return mean_; }
  double rms() const { return rms_; }
  Index get_samples_per_ring() const { return sample_count_ / std::ssize(numbers_); }

 private:
  std::string source_;
  HealpixGrid grid_;
  std::vector<Index> numbers_;
  SharedSpan<TemplateRing> rings_;
  SharedSpan<TemplateSample> samples_;
  SharedSpan<std::int32_t> sectors_;
  Index sample_count_ = 0;
  double mean_ = 0, rms_ = 0;
};

}  // namespace skytape
