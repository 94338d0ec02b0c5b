#pragma once

#include <cstddef>

namespace thrust {

template <class T>
struct counting_iterator {
  explicit counting_iterator(T start) : value(start) {}
  counting_iterator operator+(std::ptrdiff_t step) const { return counting_iterator(value + step); }

  T value;
};

}  // namespace thrust
