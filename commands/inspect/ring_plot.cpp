#include "commands/inspect/ring_plot.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "mapmaking/rings/detector_reader.h"

namespace skytape {

MapPlot plot_rings(const std::string& path, std::string title) {
  constexpr Index kMaxRows = 640;
  constexpr Index kMaxColumns = 960;
  const Rings rings = read_detector(path);
  RingRange range{std::numeric_limits<Index>::max(), 0};
  Index observation_count = 0;
  rings.for_each_batch([&](const RingBatch& batch) {
    for (const Index ring : batch.ring) {
      range = {std::min(range.first, ring), std::max(range.last, ring)};
    }
    observation_count += batch.size();
  });
  require(observation_count > 0, "{}: has no observation with a positive weight and finite values",
          path);
  const Index ring_count = range.last - range.first + 1;
  Cube mean = Cube::zeros(1, std::min(ring_count, kMaxRows),
                          std::clamp<Index>(observation_count / ring_count / 2, 8, kMaxColumns));
  std::vector<double> sums(mean.pixel_count());
  std::vector<double> weights(mean.pixel_count());
  const auto get_cell_index = [](double fraction, Index cell_count) {
    return std::min(static_cast<Index>(fraction * static_cast<double>(cell_count)), cell_count - 1);
  };
  rings.for_each_batch([&](const RingBatch& batch) {
    for (Index i = 0; i < batch.size(); ++i) {
      const Index index =
          get_cell_index(range.get_fraction(batch.ring[i]), mean.height) * mean.width +
          get_cell_index(batch.phase[i] / kTurn, mean.width);
      sums[index] += batch.weight[i] * batch.signal[i];
      weights[index] += batch.weight[i];
    }
  });
  for (Index i = 0; i < mean.pixel_count(); ++i) {
    mean.values[i] = static_cast<float>(sums[i] / weights[i]);
  }
  return {std::move(title),
          rings.unit.empty() ? "signal" : rings.unit,
          std::move(mean),
          Axis{"phase (degrees)", 0, 360},
          Axis{"ring", static_cast<double>(range.first), static_cast<double>(range.last + 1)},
          1.5};
}

}  // namespace skytape
