#pragma once

#include <filesystem>
#include <string>

#include "base/text.h"

namespace skytape {

// An input written as FILE or FILE:PART. The part is an HDU, a column, or an HDF5 group or dataset.
struct FilePart {
  std::string path;
  std::string part;  // empty for the whole file
};

// A file whose own name contains the colon takes precedence.
inline FilePart split_file_part(const std::string& source) {
  std::error_code ignored;
  const std::string path = source.substr(0, source.rfind(':'));
  if (std::filesystem::exists(source, ignored) || !std::filesystem::exists(path, ignored)) {
    return {source, ""};
  }
  return {path, std::string(trim(std::string_view(source).substr(path.size() + 1), "/"))};
}

}  // namespace skytape
