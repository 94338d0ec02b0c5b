#pragma once

#include <vector>

#include "autograd/array.h"

namespace skytape {

// State that kernels update and a checkpoint stores. The CPU's kernels work on the host vector
// itself; a GPU works on a copy, which `download` copies to the host.
template <class T>
class MirroredArray {
 public:
  std::vector<T> host;

  // Starts from the host vector, which a checkpoint may have restored, followed by zeros. Later
  // calls with the same size do nothing.
  void allocate(Context& context, Index size) {
    if (context.is_cpu()) return host.resize(size);
    if (device_) return;
    device_ = Array<T>(context, size);
    context.device().clear(device_.data(), size * sizeof(T));
    device_.slice(0, std::ssize(host)).write(host);
  }

  T* data() { return device_ ? device_.data() : host.data(); }

  void download() {
    if (device_) host = device_.read();
  }

 private:
  Array<T> device_;
};

}  // namespace skytape
