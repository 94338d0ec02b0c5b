#pragma once

#include <span>
#include <string>
#include <vector>

#include "io/system/byte_stream.h"
#include "io/system/raw_numbers.h"

namespace skytape {

// An array of real numbers that numpy.save wrote.
class NpyReader {
 public:
  explicit NpyReader(const std::string& path);

  const std::vector<Index>& shape() const { return shape_; }
  bool is_fortran_order() const { return is_fortran_order_; }

  // Reads from element `first`, in storage order.
  void read(Index first, std::span<float> values);

 private:
  std::string path_;
  ByteStream stream_;
  std::vector<Index> shape_;
  NumberType type_;
  bool is_fortran_order_ = false;
  Index data_offset_ = 0;
};

}  // namespace skytape
