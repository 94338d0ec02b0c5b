#pragma once

#include "mapmaking/templates/noise_prior.h"
#include "mapmaking/templates/signal_template.h"

namespace skytape {

// A constant for each ring, or for each baseline. Copies are cheap.
class OffsetTemplate final : public SignalTemplate {
 public:
  explicit OffsetTemplate(const Scan& scan);

  // Without `noise`, the baselines have no prior.
  OffsetTemplate(const Scan& scan, const BaselineLayout& layout, const NoiseModel* noise);

  bool has_noise_prior() const { return prior_.has_value(); }

  float penalty = 0;  // on the square of each ring's offset

  Index amplitude_count() const override { return detector_starts_.back(); }
  void add_to_signal(const PixelChunk& chunk, const float* amplitudes,
                     const Samples& signal) const override;
  void project_signal(const PixelChunk& chunk, const Samples& signal, double* sums) const override;
  void add_prior(const float* amplitudes, float* product) const override;
  void apply_preconditioner(const float* residual, float* result) const override;

  Interpolation make_interpolation(const PixelChunk& chunk) const {
    return {chunk.context, amplitude_count(), cells_.slice(chunk.first, chunk.size())};
  }
  const SharedSpan<std::int32_t>& cells() const { return cells_; }  // of each observation
  const SharedSpan<float>& weights() const { return weights_; }     // the diagonal of FᵀWF

  // Detector d has the amplitudes from element d up to element d + 1.
  const std::vector<Index>& detector_starts() const { return detector_starts_; }

 private:
  void sum_weights(const Scan& scan);

  Context* context_;
  SharedSpan<std::int32_t> cells_;
  std::vector<Index> detector_starts_;
  SharedSpan<float> weights_;
  std::optional<NoisePrior> prior_;
};

}  // namespace skytape
