#include "io/system/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <random>
#include <system_error>

#include "base/error.h"

namespace skytape {
namespace {

namespace fs = std::filesystem;

std::string get_errno_message() { return std::generic_category().message(errno); }

[[noreturn]] void throw_write_error(const std::string& path) {
  throw WriteError(path, get_errno_message());
}

}  // namespace

void require_readable(const std::string& path) {
  if (access(path.c_str(), R_OK) != 0) reject("{}: cannot be read: {}", path, get_errno_message());
  require(!fs::is_directory(path), "{}: is a directory, not a file", path);
  require(fs::is_regular_file(path), "{}: is not a regular file", path);
  require(fs::file_size(path) > 0, "{}: the file is empty", path);
}

std::string read_file(const std::string& path, bool ignore_size_limit) {
  constexpr std::size_t kMaxBytes = 1U << 30U;
  require_readable(path);
  require(ignore_size_limit || fs::file_size(path) <= kMaxBytes,
          "{}: is over 1 GiB, too large for this input", path);
  std::string bytes(fs::file_size(path), '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes))) {
    reject("{}: cannot be read: {}", path, get_errno_message());
  }
  return bytes;
}

void write_file(const std::string& path, std::span<const std::string_view> buffers) {
  std::ofstream file(path, std::ios::binary);
  for (const std::string_view bytes : buffers) file.write(bytes.data(), std::ssize(bytes));
  file.close();
  if (file.fail()) throw_write_error(path);
}

TemporaryFile open_temporary_file() {
  std::error_code ignored;
  std::string name = fs::temp_directory_path(ignored) / "skytape-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) return {nullptr, nullptr};
  unlink(name.c_str());
  return {fdopen(descriptor, "w+b"), std::fclose};
}

std::string get_descriptor_path(int descriptor) {
  return fmt::format("/proc/self/fd/{}", descriptor);
}

OutputFile::OutputFile(std::string path, bool overwrite)
    : path_(std::move(path)), overwrite_(overwrite) {
  constexpr mode_t kFileMode = 0666;
  require(!path_.empty(), "an output path is empty");
  std::error_code error;
  destination_ = fs::weakly_canonical(fs::absolute(path_), error);
  require(!error, "{}: cannot be written: {}", path_, error.message());
  if (fs::exists(destination_)) {
    require(fs::is_regular_file(destination_), "{}: is not a regular file", path_);
    require(overwrite, "{}: already exists; pass `overwrite` to replace it", path_);
  }
  const fs::path directory = destination_.parent_path();
  staging_path_ = partial_path_ =
      directory / fmt::format("skytape-{:08x}.part", std::random_device()());
  if (fs::exists("/proc/self/fd")) {
    tmpfile_descriptor_ = open(directory.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kFileMode);
  }
  if (tmpfile_descriptor_ >= 0) {
    staging_path_ = get_descriptor_path(tmpfile_descriptor_);
    return;
  }
  if (!std::ofstream(partial_path_)) {
    reject("{}: cannot be written: {}", path_, get_errno_message());
  }
  fs::remove(partial_path_);  // the probe only tests write access
}

OutputFile::~OutputFile() {
  discard();
  if (tmpfile_descriptor_ >= 0) close(tmpfile_descriptor_);
}

void OutputFile::discard() const {
  std::error_code ignored;
  if (!keep_partial_) fs::remove(partial_path_, ignored);
}

void OutputFile::flush() {
  const int file = open(staging_path_.c_str(), O_RDONLY | O_CLOEXEC);
  is_flushed_ = file >= 0 && fsync(file) == 0;
  if (file >= 0) close(file);
  if (is_flushed_ && tmpfile_descriptor_ >= 0) {
    is_flushed_ = linkat(AT_FDCWD, staging_path_.c_str(), AT_FDCWD, partial_path_.c_str(),
                         AT_SYMLINK_FOLLOW) == 0;
  }
  if (!is_flushed_) throw_write_error(path_);
}

void OutputFile::commit() {
  if (!is_flushed_) flush();
  keep_partial_ = !overwrite_ && fs::exists(destination_);
  require(!keep_partial_,
          "{}: was created by another process during the run, so the result is in {}", path_,
          partial_path_);
  fs::rename(partial_path_, destination_);
}

}  // namespace skytape
