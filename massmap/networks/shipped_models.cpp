#include "massmap/networks/shipped_models.h"

#include <map>

#include "base/embed.h"

SKYTAPE_EMBED(unrolled, SKYTAPE_WEIGHTS_DIR "/unrolled.safetensors")
SKYTAPE_EMBED(variance, SKYTAPE_WEIGHTS_DIR "/variance.safetensors")
SKYTAPE_EMBED(denoiser, SKYTAPE_WEIGHTS_DIR "/denoiser.safetensors")
SKYTAPE_EMBED(residual_denoiser, SKYTAPE_WEIGHTS_DIR "/residual-denoiser.safetensors")

namespace skytape {

TensorFile load_shipped_model(ModelKind kind) {
  using enum ModelKind;
  const std::map<ModelKind, std::string_view> files{{kUnrolled, unrolled()},
                                                    {kVariance, variance()},
                                                    {kDenoiser, denoiser()},
                                                    {kResidualDenoiser, residual_denoiser()}};
  return parse_safetensors(files.at(kind),
                           fmt::format("the shipped {} model", kModelKinds.get_name(kind)));
}

}  // namespace skytape
