#pragma once

#include <memory>
#include <string>
#include <utility>

namespace skytape {

// An input that is either a file or arrays in memory. Both get the same checks.
template <class Arrays>
struct Input {
  Input() = default;  // absent
  Input(std::string path) : name(std::move(path)) {}
  Input(const char* path) : name(path) {}
  Input(Arrays values, std::string label = "<arrays>")
      : name(std::move(label)), arrays(std::make_shared<Arrays>(std::move(values))) {}

  explicit operator bool() const { return !name.empty(); }

  std::string name;                      // the path, or a label for messages
  std::shared_ptr<const Arrays> arrays;  // null for a file
};

}  // namespace skytape
