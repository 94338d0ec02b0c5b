#pragma once

#include "mapmaking/scan/lazy_signal.h"

namespace skytape {

// A signal F a that is linear in its amplitudes a, which have a Gaussian prior of covariance C.
// All pointers are to `amplitude_count()` elements of device memory.
class SignalTemplate {
 public:
  SignalTemplate() = default;
  SignalTemplate(const SignalTemplate&) = default;
  SignalTemplate& operator=(const SignalTemplate&) = default;
  virtual ~SignalTemplate() = default;

  virtual Index amplitude_count() const = 0;

  // signal += F amplitudes
  virtual void add_to_signal(const PixelChunk& chunk, const float* amplitudes,
                             const Samples& signal) const = 0;

  // sums += FᵀW signal
  virtual void project_signal(const PixelChunk& chunk, const Samples& signal,
                              double* sums) const = 0;

  // product += C⁻¹ amplitudes
  virtual void add_prior(const float* amplitudes, float* product) const = 0;

  // result ≈ (FᵀWF + C⁻¹)⁻¹ residual. It is zero for an amplitude that must not change.
  virtual void apply_preconditioner(const float* residual, float* result) const = 0;
};

}  // namespace skytape
