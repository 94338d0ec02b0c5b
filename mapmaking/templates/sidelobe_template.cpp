#include "mapmaking/templates/sidelobe_template.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/parallel.h"

namespace skytape {

namespace {

// Each ring's samples have one wrapped sample before them, and this many after.
constexpr Index kLookAhead = 3;

Index count_sectors(Index sample_count) { return ceil_div(sample_count, 2); }

// Sorts a ring's samples, and fills in the wrapped samples and the sectors.
void index_ring(const TemplateRing& ring, Index sample_count, TemplateSample* all_samples,
                std::int32_t* all_sectors) {
  TemplateSample* padded = all_samples + ring.first_sample;
  const std::span samples(padded + 1, sample_count);
  std::ranges::sort(samples, {}, &TemplateSample::phase);
  padded[0] = {samples.back().phase - kFloatTurn, samples.back().value};
  std::fill_n(padded + 1 + sample_count, kLookAhead,
              TemplateSample{samples[0].phase + kFloatTurn, samples[0].value});
  for (std::int32_t sector = 0, sample_index = 0; sector <= count_sectors(sample_count); ++sector) {
    while (sample_index < sample_count && ring.get_sector(samples[sample_index].phase) < sector) {
      ++sample_index;
    }
    all_sectors[ring.first_sector + sector] = sample_index;
  }
}

}  // namespace

// Reads the file twice, so that only its float32 samples are ever held.
SidelobeTemplate::SidelobeTemplate(Context& context, const Rings& rings)
    : source_(rings.source), grid_(rings.grid) {
  std::map<Index, Index> counts;
  double origin = 0;
  double count = 0;
  double sum = 0;
  double squares = 0;
  rings.for_each_batch([&](const RingBatch& batch) {
    if (count == 0 && batch.size() > 0) origin = batch.signal[0];
    const auto [numbers, position] = index_rings(batch);
    std::vector<Index*> counters(numbers.size());
    for (std::size_t k = 0; k < numbers.size(); ++k) counters[k] = &counts[numbers[k]];
    for (Index i = 0; i < batch.size(); ++i) {
      ++*counters[position[i]];
      sum += batch.signal[i] - origin;
      squares += square(batch.signal[i] - origin);
    }
    count += static_cast<double>(batch.size());
  });
  mean_ = origin + sum / count;
  rms_ = std::sqrt(squares / count - square(sum / count));
  require(rms_ > 1e-9 * std::abs(mean_), "{}: the template is empty or flat", source_);

  std::vector<TemplateRing> layout;
  std::vector<Index> sizes;
  TemplateRing next{};
  for (const auto& [number, size] : counts) {
    numbers_.push_back(number);
    sizes.push_back(size);
    sample_count_ += size;
    next.sectors_per_radian = static_cast<float>(count_sectors(size)) / kFloatTurn;
    layout.push_back(next);
    next.first_sample += 1 + size + kLookAhead;
    next.first_sector += count_sectors(size) + 1;
  }
  UninitialisedVector<TemplateSample> samples(next.first_sample);
  UninitialisedVector<std::int32_t> sectors(next.first_sector);
  std::vector<Index> filled_counts(sizes.size());
  rings.for_each_batch([&](const RingBatch& batch) {
    auto [rows, position] = index_rings(batch);
    for (Index& row : rows) row = std::ranges::lower_bound(numbers_, row) - numbers_.begin();
    for (Index i = 0; i < batch.size(); ++i) {
      const Index row = rows[position[i]];
      require(filled_counts.at(row) < sizes[row], "{}: changed while it was being read", source_);
      samples[layout[row].first_sample + ++filled_counts[row]] = {
          batch.phase[i], static_cast<float>((batch.signal[i] - mean_) / rms_)};
    }
  });
  require(filled_counts == sizes, "{}: changed while it was being read", source_);
  parallel_for(std::ssize(layout),
               [&](Index r) { index_ring(layout[r], sizes[r], samples.data(), sectors.data()); });
  rings_ = upload(context, std::move(layout));
  samples_ = upload(context, std::move(samples));
  sectors_ = upload(context, std::move(sectors));
}

TemplateLine SidelobeTemplate::find_line(Index ring_number) const {
  const Index number = std::clamp(ring_number, numbers_.front(), numbers_.back());
  const auto r =
      static_cast<std::int32_t>(std::ranges::upper_bound(numbers_, number) - numbers_.begin() - 1);
  if (numbers_[r] == number) return {r, 0};
  return {r, static_cast<float>(number - numbers_[r]) /
                 static_cast<float>(numbers_[r + 1] - numbers_[r])};
}

}  // namespace skytape
