#pragma once

#include <algorithm>
#include <functional>
#include <ranges>
#include <vector>

namespace skytape {

// The value at or below `probability` among the projected elements, without interpolation. It is 0
// for an empty range.
template <class Elements, class Projection = std::identity>
double compute_quantile(Elements&& elements, double probability, Projection projection = {}) {
  auto values = std::ranges::to<std::vector<double>>(elements | std::views::transform(projection));
  if (values.empty()) return 0;
  const auto rank =
      static_cast<std::ptrdiff_t>(probability * static_cast<double>(values.size() - 1));
  std::ranges::nth_element(values, values.begin() + rank);
  return values[rank];
}

}  // namespace skytape
