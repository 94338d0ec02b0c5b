#pragma once

#include <fmt/format.h>

#include "models/model_file.h"
#include "ops/noise_functors.h"

namespace skytape {

// The range of a model's training data. The white-noise level is inversely proportional to the
// pixel size, so the range is of their product, `depth`.
struct ValidRange {
  Interval pixel_size;
  Interval depth;

  static ValidRange read(const TensorFile& file) {
    const auto read_interval = [&](const std::string& key) {
      const auto bounds = parse_metadata<float>(file, key, 2);
      return Interval{bounds[0], bounds[1]};
    };
    return {read_interval("pixel_size_range"), read_interval("depth_range")};
  }

  void store(TensorFile& file) const {
    file.metadata["pixel_size_range"] = fmt::format("{},{}", pixel_size.low, pixel_size.high);
    file.metadata["depth_range"] = fmt::format("{},{}", depth.low, depth.high);
  }
};

}  // namespace skytape
