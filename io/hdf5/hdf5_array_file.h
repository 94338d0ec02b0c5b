#pragma once

#include <optional>
#include <span>

#include "io/hdf5/hdf5_reader.h"
#include "io/system/shared_file.h"

namespace skytape {

// One thread's handle on a file whose plain datasets an Hdf5Reader has described. Contiguous ones
// are read directly, bypassing the HDF5 library and its global lock.
class Hdf5ArrayFile {
 public:
  explicit Hdf5ArrayFile(const std::string& path) : path_(path), file_(path) {}

  // Each reads from element `first` in row-major order: whole rows, or a part of one row of a
  // matrix.
  void read(const Hdf5Reader::Dataset& dataset, Index first, std::span<double> values);
  void read_bytes(const Hdf5Reader::Dataset& dataset, Index first, std::span<char> bytes);

 private:
  std::string path_;
  SharedFile file_;
  std::optional<Hdf5Reader> library_;  // opened on demand
};

}  // namespace skytape
