#pragma once

#include <string_view>

namespace skytape {

// Throws InputError if `bytes`, a lower bound, exceeds the memory available to the machine, the
// cgroup or `ulimit -v`. Otherwise the OOM killer would end the process without a message.
void require_memory(double bytes, std::string_view source, std::string_view operation);

}  // namespace skytape
