#include "autograd/parameters.h"

namespace skytape {

Parameters::Parameters(Context& context, std::vector<ParameterSpec> specs, Random random)
    : specs_(std::move(specs)) {
  Index total_size = 0;
  for (const ParameterSpec& spec : specs_) total_size += spec.shape.size();
  values_ = Tensor::zeros(context, {total_size});
  gradients_ = Tensor::zeros(context, values_.shape());

  Index first = 0;
  for (const ParameterSpec& spec : specs_) {
    const Index size = spec.shape.size();
    tensors_.emplace_back(values_.slice(first, size), spec.shape)
        .track_gradient(gradients_.slice(first, size));
    if (spec.initial_rms > 0) {
      std::vector<float> initial(size);
      for (Index i = 0; i < size; ++i) initial[i] = spec.initial_rms * random.normal(first + i);
      tensors_.back().write(initial);
    }
    first += size;
  }
}

void Parameters::freeze() {
  for (Tensor& tensor : tensors_) tensor.stop_gradient();
}

}  // namespace skytape
