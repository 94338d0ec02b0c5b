#pragma once

#include <thrust/iterator/counting_iterator.h>
#include <thrust/system/cuda/execution_policy.h>

#include <algorithm>

namespace thrust {

template <class T, class Position>
void lower_bound(cuda::Policy /*policy*/, const T* first, const T* last,
                 counting_iterator<T> first_key, counting_iterator<T> last_key, Position* found) {
  skytape::shim::enqueue([=] {
    for (T key = first_key.value; key < last_key.value; ++key) {
      found[key - first_key.value] = std::lower_bound(first, last, key) - first;
    }
  });
}

}  // namespace thrust
