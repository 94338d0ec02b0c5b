#include "io/system/byte_stream.h"

#include <zlib.h>

#include "base/error.h"
#include "io/system/files.h"

namespace skytape {

ByteStream::ByteStream(std::string path) : path_(std::move(path)), file_(nullptr, gzclose) {
  require_readable(path_);
  file_.reset(gzopen(path_.c_str(), "rbe"));
  require(file_ != nullptr, "{}: cannot be opened", path_);
  file_bytes_ = static_cast<Index>(std::filesystem::file_size(path_));
  is_compressed_ = gzdirect(file_.get()) == 0;
}

Index ByteStream::read(std::span<char> bytes) {
  const auto count = static_cast<Index>(gzfread(bytes.data(), 1, bytes.size(), file_.get()));
  int status = Z_OK;
  gzerror(file_.get(), &status);
  require(status == Z_OK, "{}: is truncated or corrupt", path_);
  return count;
}

std::string ByteStream::read(Index max_bytes) {
  std::string bytes(max_bytes, '\0');
  bytes.resize(read(std::span(bytes)));
  return bytes;
}

Index ByteStream::get_percent_read() const { return 100 * gzoffset(file_.get()) / file_bytes_; }

void ByteStream::seek(Index offset) {
  require(gzseek(file_.get(), offset, SEEK_SET) == offset, "{}: is truncated or corrupt", path_);
}

}  // namespace skytape
