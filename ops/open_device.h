#pragma once

#include <memory>
#include <string>

#include "autograd/device.h"
#include "base/portable.h"

namespace skytape {

// `name` is "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one. GPUs from ordinal N
// (default 0) upwards are assigned round-robin by `local_rank`.
std::unique_ptr<Device> open_device(const std::string& name, Index local_rank = 0);

}  // namespace skytape
