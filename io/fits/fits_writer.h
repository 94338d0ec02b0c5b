#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/record.h"
#include "io/cube.h"

namespace skytape {

struct FitsImage {
  std::string name;
  const Cube* cube;
  Record keywords;
  bool as_bytes = false;
};

struct FitsColumn {
  std::string name;
  std::variant<std::span<const std::int32_t>, std::span<const float>, std::span<const double>>
      values;
  std::string unit;
};

using AppendRows = std::function<void(const std::vector<FitsColumn>&)>;

struct FitsTable {
  std::string name;
  std::vector<FitsColumn> columns;
  Record keywords;
  std::function<void(const AppendRows&)>
      stream_rows;  // if given, streams further rows of the same types
};

using FitsHdu = std::variant<FitsImage, FitsTable>;

// Writes a primary HDU with only these keywords, then the extensions.
void write_fits(const std::string& path, const Record& keywords,
                const std::vector<FitsHdu>& extensions);

}  // namespace skytape
