#pragma once

#include <thrust/system/cuda/execution_policy.h>

#include <numeric>

namespace thrust {

template <class T>
void sequence(cuda::Policy /*policy*/, T* first, T* last) {
  skytape::shim::enqueue([=] { std::iota(first, last, T{}); });
}

}  // namespace thrust
