#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace skytape {

// The names of an enum's values, indexed by value.
template <class Enum, std::size_t Count>
struct Choices {
  std::array<std::string_view, Count> names;

  std::string get_name(Enum value) const {
    return std::string(names.at(std::to_underlying(value)));
  }

  std::string join_names() const { return join(names, "|"); }

  Enum parse(std::string_view text, std::string_view parameter_name) const {
    const auto match = std::ranges::find_if(
        names, [&](std::string_view other) { return equals_ignore_case(other, text); });
    require(match != names.end(), "{} must be one of {}, not '{}'", parameter_name, join_names(),
            text);
    return static_cast<Enum>(match - names.begin());
  }
};

}  // namespace skytape
