#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/portable.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib names it

namespace skytape {

// Reads a file sequentially, decompressing it if it is gzipped.
class ByteStream {
 public:
  explicit ByteStream(std::string path);

  // Returns the number of bytes read, which is below bytes.size() only at the end of the file.
  Index read(std::span<char> bytes);
  std::string read(Index max_bytes);
  void seek(Index offset);
  Index get_percent_read() const;
  bool is_compressed() const { return is_compressed_; }

 private:
  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  Index file_bytes_ = 0;
  bool is_compressed_ = false;
};

}  // namespace skytape
