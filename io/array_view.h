#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/cube.h"
#include "io/input.h"
#include "io/system/raw_numbers.h"

namespace skytape {

// A borrowed array of any number type, byte order and strides, as NumPy describes one.
struct ArrayView {
  const char* data = nullptr;
  NumberType type;
  std::vector<Index> shape, strides;      // slowest axis first; strides in bytes
  std::shared_ptr<const ArrayView> mask;  // of the same shape; non-zero marks an undefined value
  std::string unit;

  bool is_absent() const { return shape.empty(); }
  Index size() const;

  // Reads from index `first` in row-major order. Undefined values become NaN.
  template <class Real>
  void read(Index first, std::span<Real> values) const;
  Cube read_cube(const std::string& source) const;
};

template <class T, class Allocator>
ArrayView view_array(const std::vector<T, Allocator>& values) {
  using enum NumberType::Kind;
  const auto kind =
      std::is_floating_point_v<T> ? kFloat : (std::is_signed_v<T> ? kSigned : kUnsigned);
  return {reinterpret_cast<const char*>(values.data()),
          {kind, sizeof(T)},
          {std::ssize(values)},
          {sizeof(T)}};
}
ArrayView view_array(const Cube& cube);

// A table's named columns. A column that holds no numbers has an absent view.
using ArrayColumns = std::vector<std::pair<std::string, ArrayView>>;
using TableInput = Input<ArrayColumns>;

}  // namespace skytape
