#include "autograd/tensor.h"

#include "autograd/functors.h"

namespace skytape {

Tensor::Tensor(Array<float> values, const Shape& shape) : Array(std::move(values)), shape_(shape) {
  require(size() == shape.size(), "tensor: {} values do not match shape {}", size(), shape);
}

Tensor Tensor::zeros(Context& context, const Shape& shape) {
  Tensor tensor(context, shape);
  tensor.fill(0);
  return tensor;
}

Tensor Tensor::reshape(const Shape& shape) const {
  Tensor view(*this, shape);
  view.slot_ = slot_;
  return view;
}

Tensor Tensor::slice_items(Index first, Index count) const {
  const Index item_size = size() / shape_[0];
  return {slice(first * item_size, count * item_size), shape_.with_dimension(0, count)};
}

void Tensor::fill(float value) const { for_each(context(), size(), Fill{value, data()}); }

void Tensor::assign(const Tensor& source) const {
  require(source.size() == size(), "assign: expected shape {}, got {}", shape_, source.shape_);
  for_each(context(), size(), Scale{1, source.data(), data()});
}

void Tensor::all_reduce_sum() const {
  const Ranks& ranks = context().ranks();
  if (context().is_cpu()) {
    ranks.all_reduce_sum(std::span(data(), size()));
  } else if (ranks.size() > 1) {
    std::vector<float> values = read();
    ranks.all_reduce_sum(values);
    write(values);
  }
}

void Tensor::track_gradient(Array<float> storage) {
  slot_ = std::allocate_shared<GradientSlot>(context().get_host_allocator());
  slot_->values = std::move(storage);
}

}  // namespace skytape
