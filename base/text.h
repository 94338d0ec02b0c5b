#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace skytape {

inline std::string to_lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

inline bool equals_ignore_case(std::string_view a, std::string_view b) {
  return std::ranges::equal(
      a, b, [](unsigned char x, unsigned char y) { return std::tolower(x) == std::tolower(y); });
}

inline std::string_view trim(std::string_view text, std::string_view whitespace = " \t") {
  const auto first = text.find_first_not_of(whitespace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(whitespace) - first + 1);
}

// Returns the non-empty tokens between any of the `separators`.
inline std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> tokens;
  for (auto start = text.find_first_not_of(separators); start != std::string_view::npos;) {
    const auto end = text.find_first_of(separators, start);
    tokens.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(separators, end);
  }
  return tokens;
}

template <class Range>
std::string join(const Range& tokens, std::string_view separator) {
  std::string text;
  for (const auto& token : tokens) {
    text += fmt::format("{}{}", text.empty() ? "" : separator, token);
  }
  return text;
}

// For messages: the first names, and the number omitted.
inline std::string abbreviate_list(std::vector<std::string> names) {
  constexpr std::size_t kMaxListed = 24;
  if (names.size() <= kMaxListed) return join(names, ", ");
  const std::size_t omitted_count = names.size() - kMaxListed;
  names.resize(kMaxListed);
  return fmt::format("{} and {} more", join(names, ", "), omitted_count);
}

// Returns std::nullopt unless the whole text is one number.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace skytape
