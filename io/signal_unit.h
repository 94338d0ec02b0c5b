#pragma once

#include <optional>
#include <string>

namespace skytape {

// Replaces µ with u. Rejects other non-ASCII characters, which CFITSIO would turn into spaces.
std::string to_ascii_unit(std::string unit, const std::string& source);

// Throws InputError if two units differ in more than spelling. An empty or "unknown" unit matches
// any, and a plain K matches both K_CMB and K_RJ.
void require_same_unit(const std::string& a, const std::string& a_source, const std::string& b,
                       const std::string& b_source);

// The size in K of a unit of CMB temperature, such as uK_CMB or mK; std::nullopt for any other.
std::optional<double> parse_kelvin_scale(const std::string& unit);

}  // namespace skytape
