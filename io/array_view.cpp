#include "io/array_view.h"

#include <limits>
#include <numeric>

namespace skytape {

Index ArrayView::size() const {
  return std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies());
}

template <class Real>
void ArrayView::read(Index first, std::span<Real> values) const {
  for (Index offset = 0; offset < std::ssize(values);) {
    const char* start = data;
    for (Index axis = std::ssize(shape) - 1, quotient = first + offset; axis >= 0; --axis) {
      start += quotient % shape[axis] * strides[axis];
      quotient /= shape[axis];
    }
    const Index count =
        std::min(std::ssize(values) - offset, shape.back() - (first + offset) % shape.back());
    decode_numbers(type, start, strides.back(), values.subspan(offset, count));
    offset += count;
  }
  if (!mask) return;
  std::vector<float> undefined(values.size());
  mask->read(first, std::span(undefined));
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (undefined[i] != 0) values[i] = std::numeric_limits<Real>::quiet_NaN();
  }
}

Cube ArrayView::read_cube(const std::string& source) const {
  Cube cube = allocate_cube({shape.rbegin(), shape.rend()}, source);
  read(0, std::span(cube.values));
  return cube;
}

ArrayView view_array(const Cube& cube) {
  ArrayView view = view_array(cube.values);
  view.shape = {cube.height, cube.width};
  view.strides = {4 * cube.width, 4};
  if (cube.is_stacked || cube.count > 1) {
    view.shape.insert(view.shape.begin(), cube.count);
    view.strides.insert(view.strides.begin(), 4 * cube.pixel_count());
  }
  return view;
}

template void ArrayView::read(Index, std::span<float>) const;
template void ArrayView::read(Index, std::span<double>) const;

}  // namespace skytape
