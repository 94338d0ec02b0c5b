#pragma once

#include <functional>
#include <string_view>

#include "base/portable.h"

namespace skytape {

// The progress callback of a long task. It may throw to cancel the task.
using Progress = std::function<void(std::string_view task, Index completed, Index total)>;

inline void ignore_progress(std::string_view /*task*/, Index /*done*/, Index /*total*/) {}

}  // namespace skytape
