#pragma once

#include <span>

#include "base/portable.h"

namespace skytape {

// How a file stores a number.
struct NumberType {
  enum class Kind { kFloat, kSigned, kUnsigned };
  Kind kind = Kind::kFloat;
  Index bytes = 0;
  bool big_endian = false;

  bool is_supported() const {
    return bytes == 2 || bytes == 4 || bytes == 8 || (bytes == 1 && kind != Kind::kFloat);
  }
};

// Converts stored numbers that lie `stride` bytes apart. Real is float or double.
template <class Real>
void decode_numbers(NumberType type, const char* first, Index stride, std::span<Real> values);

}  // namespace skytape
