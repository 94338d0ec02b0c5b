#pragma once

#include <fmt/format.h>

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/portable.h"

namespace skytape {

// Named values in order: a FITS header, a run's options or its summary.
using Value = std::variant<bool, Index, double, std::string>;
using Record = std::vector<std::pair<std::string, Value>>;

inline std::string to_exact_string(const Value& value) {
  return std::visit([](const auto& alternative) { return fmt::format("{}", alternative); }, value);
}

inline Record operator+(Record first, const Record& second) {
  first.append_range(second);
  return first;
}

}  // namespace skytape
