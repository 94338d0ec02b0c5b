#pragma once

#include "base/portable.h"

namespace skytape::testing {

// The number of calls to operator new so far.
Index get_host_allocation_count();

}  // namespace skytape::testing
