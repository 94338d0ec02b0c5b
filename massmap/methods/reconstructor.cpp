#include "massmap/methods/reconstructor.h"

#include "autograd/batches.h"
#include "models/unet.h"

namespace skytape {
namespace {

Index get_size_multiple(const MethodOptions& options) {
  const auto read_multiple = [](const std::optional<TensorFile>& file) {
    return file ? UNetConfig::read(*file).get_size_multiple() : 1;
  };
  return std::max(read_multiple(options.model), read_multiple(options.variance_model));
}

std::unique_ptr<Method> make_method(const MethodInputs& inputs) {
  if (inputs.options.method == MassMethod::kDlPosterior) return make_posterior_method(inputs);
  return inputs.options.uses_model() ? make_learned_method(inputs)
                                     : make_model_driven_method(inputs);
}

}  // namespace

Reconstructor::Reconstructor(Context& context, std::span<const ShearMaps> surveys,
                             const MethodOptions& options)
    : options_(options.resolve_defaults()),
      field_(context, surveys, get_size_multiple(options_)),
      prior_(field_, options.spectrum),
      method_(make_method({field_, prior_, options_,
                           [this]() -> const KaiserSquires& { return get_kaiser_squires(); }})) {}

const KaiserSquires& Reconstructor::get_kaiser_squires() {
  return kaiser_squires_ ? *kaiser_squires_
                         : kaiser_squires_.emplace(field_, options_.smoothing_arcmin);
}

Index Reconstructor::choose_batch_size(Index map_count) const {
  // Rounded up from the shipped models' memory use, with a mock for each map.
  const Index floats_per_pixel = options_.uses_model() ? 200 : 80;
  const Index chain_count = options_.method == MassMethod::kDlPosterior ? options_.samples / 2 : 1;
  return skytape::choose_batch_size(field_.context(), map_count, chain_count * field_.pixel_count(),
                                    floats_per_pixel);
}

}  // namespace skytape
