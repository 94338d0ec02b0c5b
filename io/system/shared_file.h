#pragma once

#include <span>
#include <string>

#include "io/system/raw_numbers.h"

namespace skytape {

// The location of a strided array in a file, in bytes.
struct StoredNumbers {
  Index offset, stride;
  NumberType type;
};

// A file that several threads may read at once.
class SharedFile {
 public:
  explicit SharedFile(std::string path);
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;
  ~SharedFile();

  void read(Index offset, std::span<char> bytes) const;

  // Reads from element `first`.
  void read(const StoredNumbers& numbers, Index first, std::span<double> values) const;

 private:
  std::string path_;
  int descriptor_;
};

}  // namespace skytape
