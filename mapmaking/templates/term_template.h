#pragma once

#include <optional>
#include <vector>

#include "mapmaking/scan/scan.h"
#include "mapmaking/templates/signal_template.h"
#include "mapmaking/templates/solve_functors.h"

namespace skytape {

// Known signals that are evaluated together.
struct TermBasis {
  Index term_count = 0;
  std::function<std::vector<Samples>(const PixelChunk&)> evaluate;
  // Whether the signals are skies, so that only their differences between detectors can be fitted.
  // The first detector's amplitudes then stay fixed.
  bool is_sky = false;
};

TermBasis make_term_basis(const LazySignal& signal, bool is_sky = false);

enum class AmplitudeSharing : std::uint8_t { kPerDetector, kShared };

// Known signals, such as a sky, side lobes or sub-pixel gradients, times amplitudes of shape
// [term, group]. A group is one detector, or all of them. The amplitudes have no prior.
class TermTemplate final : public SignalTemplate {
 public:
  TermTemplate(const Scan& scan, std::vector<TermBasis> bases,
               AmplitudeSharing sharing = AmplitudeSharing::kPerDetector);

  Index term_count() const { return term_count_; }
  Index group_count() const { return group_count_; }

  Index amplitude_count() const override { return term_count_ * group_count_; }
  void add_to_signal(const PixelChunk& chunk, const float* amplitudes,
                     const Samples& signal) const override;
  void project_signal(const PixelChunk& chunk, const Samples& signal, double* sums) const override;
  void add_prior(const float* /*amplitudes*/, float* /*product*/) const override {}
  void apply_preconditioner(const float* residual, float* result) const override;

  // The terms at one chunk, for callers that use them more than once.
  struct Values {
    std::vector<Samples> terms;
    SharedSpan<std::int32_t> groups;          // of each observation; empty for one group
    std::optional<Interpolation> group_sums;  // absent for one group

    void add_to_signal(const PixelChunk& chunk, Index group_count, const float* amplitudes,
                       const Samples& signal) const;

    // Adds Σ w signal · term over each group, for the first `count` terms.
    void project_signal(const PixelChunk& chunk, Index group_count, Index count,
                        const Samples& signal, double* sums) const;
  };
  Values evaluate(const PixelChunk& chunk) const;

  // Takes FᵀWF on the host, as the lower triangle of [term, term, group], and builds the
  // preconditioner from it.
  void set_gram_matrix(std::span<const double> triangle);
  TermBlocks get_gram_matrix() const { return {gram_.data(), term_count_, group_count_}; }

 private:
  const Scan* scan_;
  std::vector<TermBasis> bases_;
  Index term_count_ = 0, group_count_;
  SharedSpan<std::int32_t> ring_groups_;
  SharedSpan<double> gram_, inverse_gram_;  // the first includes the ridge
};

}  // namespace skytape
