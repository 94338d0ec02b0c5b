#pragma once

#include <numbers>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/text.h"

namespace skytape {

inline constexpr double kRadiansPerDegree = std::numbers::pi / 180;

// The size of `unit` in radians, or std::nullopt if it is not an angular unit.
inline std::optional<double> parse_angle_unit(std::string_view unit) {
  std::string name = to_lower_case(std::string(trim(unit, " []()")));
  if (name.size() > 1 && name.ends_with('s')) name.pop_back();
  if (name == "deg" || name == "degree" || name == "°" || name == "\xb0") return kRadiansPerDegree;
  if (name == "rad" || name == "radian") return 1;
  if (name == "h" || name == "hr" || name == "hour" || name == "hourangle") {
    return 15 * kRadiansPerDegree;
  }
  if (name == "arcmin" || name == "arcminute" || name == "amin") return kRadiansPerDegree / 60;
  if (name == "arcsec" || name == "arcsecond" || name == "asec") return kRadiansPerDegree / 3600;
  return std::nullopt;
}

// The size of `unit` in radians, which it is if empty. `name` is the quantity, for the message.
inline double parse_radians_or_degrees(const std::string& unit, const std::string& source,
                                       std::string_view name) {
  const double radians = unit.empty() ? 1 : parse_angle_unit(unit).value_or(0);
  require(radians == 1 || radians == kRadiansPerDegree,
          "{}: {} has the unit '{}'; expected rad or deg", source, name, unit);
  return radians;
}

}  // namespace skytape
