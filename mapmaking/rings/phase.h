#pragma once

#include <cmath>
#include <numbers>

#include "base/portable.h"

namespace skytape {

inline constexpr double kTurn = 2 * std::numbers::pi;
inline constexpr double kDegree = kTurn / 360;

// Returns the equivalent phase in [0, 2π).
SKYTAPE_PORTABLE inline double wrap_phase(double phase) {
  return phase >= 0 && phase < kTurn ? phase : phase - kTurn * std::floor(phase / kTurn);
}

// One turn of phase, divided into columns.
struct PhaseAxis {
  Index column_count;

  // In units of columns, with column k from k to k + 1.
  SKYTAPE_PORTABLE double get_position(double phase) const {
    return phase * (static_cast<double>(column_count) / kTurn);
  }

  // For a position of up to two turns, since phase wraps.
  SKYTAPE_PORTABLE std::int32_t get_column(double position) const {
    const auto column = static_cast<std::int32_t>(position);
    const auto period = static_cast<std::int32_t>(column_count);
    return column < period ? column : column - period;
  }
};

}  // namespace skytape
