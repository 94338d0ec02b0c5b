#include "io/signal_unit.h"

#include <ranges>

#include "base/error.h"
#include "base/text.h"

namespace skytape {
namespace {

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  text =
      text | std::views::split(from) | std::views::join_with(to) | std::ranges::to<std::string>();
}

struct ParsedUnit {
  ParsedUnit(const std::string& text, const std::string& source) {
    if (equals_ignore_case(text, "unknown")) return;
    const std::string ascii = to_ascii_unit(text, source);
    name = join(split(ascii, " _,^*.{}()"), "");
    replace_all(name, "muK", "uK");
    replace_all(name, "sr-1", "/sr");
    for (const auto& [suffix, scale] : {std::pair<std::string_view, std::string_view>{"cmb", "cmb"},
                                        {"thermodynamic", "cmb"},
                                        {"rj", "rj"},
                                        {"antenna", "rj"}}) {
      if (!to_lower_case(name).ends_with(suffix)) continue;
      name.resize(name.size() - suffix.size());
      temperature_scale = scale;
    }
  }

  std::string name, temperature_scale;
};

}  // namespace

std::string to_ascii_unit(std::string unit, const std::string& source) {
  for (const char* micro : {"\u00b5", "\u03bc"}) replace_all(unit, micro, "u");
  require(std::ranges::all_of(unit, [](char c) { return c >= ' ' && c <= '~'; }),
          "{}: the unit '{}' is not ASCII, which FITS needs", source, unit);
  return unit;
}

std::optional<double> parse_kelvin_scale(const std::string& unit) {
  const ParsedUnit parsed(unit, "the signal");
  if (parsed.temperature_scale == "rj") return std::nullopt;
  for (const auto& [name, scale] :
       {std::pair{"K", 1.0}, {"mK", 1e-3}, {"uK", 1e-6}, {"nK", 1e-9}}) {
    if (parsed.name == name) return scale;
  }
  return std::nullopt;
}

void require_same_unit(const std::string& a, const std::string& a_source, const std::string& b,
                       const std::string& b_source) {
  const auto is_compatible = [](const std::string& x, const std::string& y) {
    return x.empty() || y.empty() || x == y;
  };
  const ParsedUnit first(a, a_source);
  const ParsedUnit second(b, b_source);
  require(is_compatible(first.name, second.name) &&
              is_compatible(first.temperature_scale, second.temperature_scale),
          "{} is in {}, but {} is in {}", a_source, a, b_source, b);
}

}  // namespace skytape
