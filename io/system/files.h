#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace skytape {

// Throws InputError if `path` is missing, a directory, empty or unreadable.
void require_readable(const std::string& path);

std::string read_file(const std::string& path, bool ignore_size_limit = false);

void write_file(const std::string& path, std::span<const std::string_view> buffers);
inline void write_file(const std::string& path, std::string_view bytes) {
  write_file(path, std::span(&bytes, 1));
}

// An unlinked file in TMPDIR, which the kernel removes however the process exits.
using TemporaryFile = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;
TemporaryFile open_temporary_file();  // null on failure
std::string get_descriptor_path(int descriptor);

// An atomically written file: write to `staging_path()`, then `commit()`. It uses O_TMPFILE where
// the file system supports that, so even SIGKILL leaves no partial file.
class OutputFile {
 public:
  // Throws InputError if `path` is not writable, before any computation starts.
  OutputFile(std::string path, bool overwrite);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  const std::string& path() const { return path_; }
  const std::filesystem::path& destination() const { return destination_; }
  const std::string& staging_path() const { return staging_path_; }
  void flush();  // lets all outputs be synced before any is committed
  void commit();
  void discard() const;

 private:
  std::string path_;
  std::filesystem::path destination_;  // absolute, with links followed
  std::string staging_path_;
  std::string partial_path_;  // in the destination's directory; renamed on commit
  int tmpfile_descriptor_ = -1;
  bool overwrite_;
  bool keep_partial_ = false, is_flushed_ = false;
};

}  // namespace skytape
