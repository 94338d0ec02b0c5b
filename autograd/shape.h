#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <initializer_list>
#include <numeric>
#include <ranges>

#include "base/error.h"
#include "base/portable.h"

namespace skytape {

// The dimensions of a row-major tensor. Images are [batch, height, width, channels].
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<Index> dimensions) {
    for (const Index dimension : dimensions) *this = append(dimension);
  }

  int rank() const { return rank_; }
  Index size() const { return std::accumulate(begin(), end(), Index{1}, std::multiplies()); }
  const Index* begin() const { return dimensions_.data(); }
  const Index* end() const { return dimensions_.data() + rank_; }

  // A negative axis counts from the end.
  Index operator[](int axis) const { return dimensions_.at(normalise_axis(axis)); }

  Shape with_dimension(int axis, Index dimension) const {
    Shape result = *this;
    result.dimensions_.at(normalise_axis(axis)) = dimension;
    return result;
  }

  Shape append(Index dimension) const {
    require(rank_ < kMaxRank, "a tensor has at most {} axes", kMaxRank);
    Shape result = *this;
    ++result.rank_;
    return result.with_dimension(-1, dimension);
  }

  bool operator==(const Shape&) const = default;

 private:
  static constexpr int kMaxRank = 4;
  int normalise_axis(int axis) const { return axis < 0 ? axis + rank_ : axis; }

  std::array<Index, kMaxRank> dimensions_{};
  int rank_ = 0;
};

}  // namespace skytape

// Shape::size() is the tensor's element count, not the number of dimensions.
template <>
inline constexpr bool std::ranges::disable_sized_range<skytape::Shape> = true;

template <>
struct fmt::formatter<skytape::Shape> : fmt::formatter<std::string_view> {
  static auto format(const skytape::Shape& shape, fmt::format_context& out) {
    std::string dimensions;
    for (const auto dimension : shape) {
      dimensions += fmt::format("{}{}", dimensions.empty() ? "" : ", ", dimension);
    }
    return fmt::format_to(out.out(), "[{}]", dimensions);
  }
};
