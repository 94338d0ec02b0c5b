#pragma once

#include <cstdint>
#include <optional>

#include "base/choices.h"
#include "io/safetensors.h"
#include "massmap/linear/power_spectrum.h"
#include "massmap/networks/model_kind.h"

namespace skytape {

enum class MassMethod : std::uint8_t {
  kUnrolled,
  kPnp,
  kPnpResidual,
  kDeepMass,
  kDlPosterior,
  kMcaLens,
  kWiener,
  kKaiserSquires
};
inline constexpr Choices<MassMethod, 8> kMassMethods{
    {"unrolled", "pnp", "pnp-residual", "deepmass", "dlposterior", "mcalens", "wiener", "ks"}};

struct MethodCapabilities {
  MassMethod method;
  std::optional<ModelKind> model_kind;  // std::nullopt for a method without a network
  bool uses_variance_model, is_iterative;
  Index default_iteration_count;  // part of the fingerprint, even if not iterative
};
const MethodCapabilities& get_capabilities(MassMethod method);

// The first method that takes a model of this kind, or else the default one.
MassMethod infer_method(const TensorFile& model);

struct MethodOptions {
  MassMethod method = MassMethod::kUnrolled;
  std::optional<TensorFile> model;           // the shipped one if absent
  std::optional<TensorFile> variance_model;  // likewise
  std::optional<PowerSpectrum> spectrum;     // fitted to each map if absent
  std::optional<Index> iterations;
  double smoothing_arcmin = 2.4;  // of Kaiser-Squires maps: full width at half maximum
  double threshold = 4.5;         // mcalens, in units of the noise
  Index samples = 16;             // dlposterior
  bool gaussian_prior = false;    // dlposterior

  bool is_pnp() const { return method == MassMethod::kPnp || method == MassMethod::kPnpResidual; }
  bool uses_variance_model() const { return get_capabilities(method).uses_variance_model; }
  bool uses_model() const { return get_capabilities(method).model_kind && !gaussian_prior; }
  bool is_iterative() const { return get_capabilities(method).is_iterative; }

  // A copy with every default resolved. Throws InputError for invalid values.
  MethodOptions resolve_defaults() const;

  // Equal for resolved options that give the same maps and uncalibrated errors.
  std::string compute_fingerprint() const;
};

}  // namespace skytape
