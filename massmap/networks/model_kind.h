#pragma once

#include <cstdint>

#include "base/choices.h"

namespace skytape {

enum class ModelKind : std::uint8_t {
  kUnrolled,
  kDeepMass,
  kVariance,
  kDenoiser,
  kResidualDenoiser
};
inline constexpr Choices<ModelKind, 5> kModelKinds{
    {"unrolled", "deepmass", "variance", "denoiser", "residual-denoiser"}};

}  // namespace skytape
