#pragma once

#include <cassert>
#include <memory>
#include <span>
#include <vector>

#include "autograd/context.h"
#include "base/huge_pages.h"
#include "base/portable.h"

namespace skytape {

// A shared handle to trivial values on a device. As with a pointer, const still allows writes.
template <class T>
class Array {
 public:
  Array() = default;

  // Uninitialised.
  Array(Context& context, Index size)
      : context_(&context), size_(size), values_(context.allocate(size_bytes())) {}

  Array(Context& context, const std::vector<T>& values) : Array(context, std::ssize(values)) {
    write(values);
  }

  explicit operator bool() const { return context_ != nullptr; }
  Context& context() const { return *context_; }
  T* data() const { return static_cast<T*>(values_.get()); }
  Index size() const { return size_; }

  Array slice(Index first, Index count) const {
    assert(first >= 0 && first + count <= size_);
    Array view = *this;
    view.size_ = count;
    view.values_ = {values_, data() + first};
    return view;
  }

  void write(std::span<const T> values) const {
    assert(std::ssize(values) == size_);
    context_->device().upload(data(), values.data(), size_bytes());
  }

  std::vector<T> read() const {
    std::vector<T> values = make_huge_page_zeros<T>(size_);
    context_->device().download(values.data(), data(), size_bytes());
    return values;
  }

 private:
  std::size_t size_bytes() const { return size_ * sizeof(T); }

  Context* context_ = nullptr;
  Index size_ = 0;
  std::shared_ptr<void> values_;
};

}  // namespace skytape
