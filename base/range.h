#pragma once

#include <algorithm>
#include <limits>

namespace skytape {

// The minimum and maximum of the values added.
struct Range {
  void add(double value) { add(Range{value, value}); }
  void add(const Range& other) {
    low = std::min(low, other.low);
    high = std::max(high, other.high);
  }
  double length() const { return high - low; }
  double midpoint() const { return (low + high) / 2; }

  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();
};

}  // namespace skytape
