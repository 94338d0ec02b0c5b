#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/huge_pages.h"
#include "base/portable.h"

namespace skytape {

// One or more flat maps on the host, in row-major order.
struct Cube {
  Index count = 0, height = 0, width = 0;
  std::vector<float> values;
  bool is_stacked = false;  // whether it is written with three axes even if count is 1

  static Cube zeros(Index count, Index height, Index width) {
    return {count, height, width, make_huge_page_zeros<float>(count * height * width)};
  }

  Index pixel_count() const { return height * width; }
  std::span<float> get_map(Index i) {
    return std::span(values).subspan(i * pixel_count(), pixel_count());
  }
  std::span<const float> get_map(Index i) const {
    return std::span(values).subspan(i * pixel_count(), pixel_count());
  }
};

// A cube for an image with these axes, fastest first. Rejects other ranks, and too large an image.
Cube allocate_cube(std::vector<Index> axes, const std::string& source);

}  // namespace skytape
