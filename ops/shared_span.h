#pragma once

#include <memory>
#include <span>

#include "autograd/array.h"
#include "base/uninitialised_vector.h"

namespace skytape {

// A span that shares ownership of host or device memory. Unlike an Array on the CPU, it can adopt
// a vector without a copy, and its memory returns to the system instead of to an arena.
template <class T>
class SharedSpan : public std::span<T> {
 public:
  SharedSpan() = default;
  template <class Allocator>
  SharedSpan(std::vector<T, Allocator>&& values)
      : SharedSpan(std::make_shared<std::vector<T, Allocator>>(std::move(values))) {}
  SharedSpan(const Array<T>& values) : SharedSpan(std::make_shared<Array<T>>(values)) {}

  // Uninitialised memory on the context's device.
  SharedSpan(Context& context, Index size)
      : SharedSpan(context.is_cpu() ? SharedSpan(UninitialisedVector<T>(size))
                                    : SharedSpan(Array<T>(context, size))) {}

  SharedSpan slice(Index first, Index count) const {
    SharedSpan result = *this;
    static_cast<std::span<T>&>(result) = this->subspan(first, count);
    return result;
  }

  // On the CPU, these two alias the memory instead of copying it.
  SharedSpan to_device(Context& context) const {
    if (context.is_cpu() || this->empty()) return *this;
    const Array<T> copy(context, std::ssize(*this));
    copy.write(*this);
    return copy;
  }
  SharedSpan to_host(Context& context) const {
    if (context.is_cpu() || this->empty()) return *this;
    UninitialisedVector<T> copy(this->size());
    context.device().download(copy.data(), this->data(), this->size_bytes());
    return copy;
  }

 private:
  template <class Owner>
  explicit SharedSpan(const std::shared_ptr<Owner>& owner)
      : std::span<T>(owner->data(), owner->size()), owner_(owner) {}

  std::shared_ptr<void> owner_;
};

template <class T, class Allocator>
SharedSpan<T> upload(Context& context, std::vector<T, Allocator> values) {
  return SharedSpan<T>(std::move(values)).to_device(context);
}

}  // namespace skytape
