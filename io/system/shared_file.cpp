#include "io/system/shared_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"
#include "base/uninitialised_vector.h"

namespace skytape {

SharedFile::SharedFile(std::string path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) {
    reject("{}: cannot be opened: {}", path_, std::generic_category().message(errno));
  }
}

SharedFile::~SharedFile() { close(descriptor_); }

void SharedFile::read(Index offset, std::span<char> bytes) const {
  while (!bytes.empty()) {
    const Index count = pread(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) {
      reject("{}: cannot be read at byte {}: {}", path_, offset,
             count == 0 ? "unexpected end of file" : std::generic_category().message(errno));
    }
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void SharedFile::read(const StoredNumbers& numbers, Index first, std::span<double> values) const {
  if (values.empty()) return;
  UninitialisedVector<char> bytes((std::ssize(values) - 1) * numbers.stride + numbers.type.bytes);
  read(numbers.offset + first * numbers.stride, bytes);
  decode_numbers(numbers.type, bytes.data(), numbers.stride, values);
}

}  // namespace skytape
