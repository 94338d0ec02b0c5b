#pragma once

#include <fmt/format.h>

#include <new>
#include <stdexcept>
#include <utility>

namespace skytape {

// An error that the caller can fix: an invalid file, option or shape. Programs exit with status 2.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// An output error, such as a full disk.
class WriteError : public std::runtime_error {
 public:
  WriteError(std::string file_path, std::string reason)
      : std::runtime_error(fmt::format("{}: cannot be written: {}", file_path, reason)),
        path(std::move(file_path)),
        cause(std::move(reason)) {}

  std::string path, cause;
};

// A std::bad_alloc whose message names the device.
class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(std::string message) : message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> message, Args&&... args) {
  throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

// The message is formatted only on failure, so checks are free inside a training step.
template <class... Args>
void require(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) reject(message, std::forward<Args>(args)...);
}

}  // namespace skytape
