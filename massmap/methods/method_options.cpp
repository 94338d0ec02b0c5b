#include "massmap/methods/method_options.h"

#include <span>

#include "massmap/networks/shipped_models.h"
#include "models/model_file.h"

namespace skytape {
namespace {

// FNV-1a, since files store the result and std::hash may change.
class Digest {
 public:
  template <class Range>
  void add(const Range& values) {
    for (const std::byte byte : std::as_bytes(std::span(values))) {
      state_ = (state_ ^ static_cast<std::uint64_t>(byte)) * 0x100000001b3U;
    }
  }

  std::string to_hex() const { return fmt::format("{:016x}", state_); }

 private:
  std::uint64_t state_ = 0xcbf29ce484222325U;
};

// method, model_kind, uses_variance_model, is_iterative, default_iteration_count
constexpr auto kMethodCapabilities = std::to_array<MethodCapabilities>({
    {MassMethod::kUnrolled, ModelKind::kUnrolled, true, false, 16},
    {MassMethod::kPnp, ModelKind::kDenoiser, true, true, 8},
    {MassMethod::kPnpResidual, ModelKind::kResidualDenoiser, true, true, 8},
    {MassMethod::kDeepMass, ModelKind::kDeepMass, true, false, 16},
    {MassMethod::kDlPosterior, ModelKind::kDenoiser, false, true, 16},
    {MassMethod::kMcaLens, std::nullopt, false, true, 16},
    {MassMethod::kWiener, std::nullopt, false, false, 16},
    {MassMethod::kKaiserSquires, std::nullopt, false, false, 16},
});
static_assert(kMethodCapabilities.size() == kMassMethods.names.size());

}  // namespace

const MethodCapabilities& get_capabilities(MassMethod method) {
  return *std::ranges::find(kMethodCapabilities, method, &MethodCapabilities::method);
}

MassMethod infer_method(const TensorFile& model) {
  const std::string_view kind = get_metadata(model, "kind");
  for (const MethodCapabilities& row : kMethodCapabilities) {
    if (row.model_kind && kind == kModelKinds.get_name(*row.model_kind)) return row.method;
  }
  return MassMethod::kUnrolled;
}

MethodOptions MethodOptions::resolve_defaults() const {
  const std::optional<ModelKind> kind = get_capabilities(method).model_kind;
  MethodOptions resolved = *this;
  resolved.iterations = iterations.value_or(get_capabilities(method).default_iteration_count);
  require(resolved.iterations >= 1 && resolved.iterations <= 10'000,
          "`iterations` must be from 1 to 10000, not {}", *resolved.iterations);
  require(smoothing_arcmin >= 0, "`smoothing_arcmin` must be non-negative, got {}",
          smoothing_arcmin);
  require(threshold > 0, "`threshold` must be positive, not {}", threshold);
  require(samples >= 2 && samples <= 10'000 && samples % 2 == 0,
          "`samples` must be even and from 2 to 10000, not {}", samples);
  require(model || method != MassMethod::kDeepMass,
          "`method` deepmass needs a `model` for the survey's own mask; train one with 's3train "
          "deepmass --like SHEAR.fits -o model.safetensors'");
  if (kind && model) require_model_kind(*model, kModelKinds.get_name(*kind));
  if (variance_model) {
    require_model_kind(*variance_model, kModelKinds.get_name(ModelKind::kVariance));
  }
  if (kind && uses_model() && !model) resolved.model = load_shipped_model(*kind);
  if (uses_variance_model() && !variance_model) {
    resolved.variance_model = load_shipped_model(ModelKind::kVariance);
  }
  return resolved;
}

std::string MethodOptions::compute_fingerprint() const {
  Digest digest;
  digest.add(fmt::format("{} {} {} {} {}", iterations.value_or(0), threshold, samples,
                         gaussian_prior,
                         method == MassMethod::kKaiserSquires ? smoothing_arcmin : 0));
  for (const auto* file : {&model, &variance_model}) {
    if (!*file) continue;
    for (const auto& [name, tensor] : (*file)->tensors) digest.add(tensor.values);
  }
  if (spectrum) {
    digest.add(spectrum->ell());
    digest.add(spectrum->power());
  }
  return digest.to_hex();
}

}  // namespace skytape
