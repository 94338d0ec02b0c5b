#pragma once

#include "massmap/linear/gaussian_prior.h"

namespace skytape {

// κ as a Gaussian field plus positive peaks that are sparse in starlets (Starck et al. 2021).
class McaLens {
 public:
  McaLens(const ShearField& field, GaussianPrior& prior, Index iteration_count);

  // Fixes the support: the loaded maps' starlet coefficients above `threshold` times their noise.
  void detect_peaks(double threshold);

  Tensor operator()(const Tensor& gamma, const Progress& progress = ignore_progress) const;

 private:
  struct Plane {
    FourierFilter analysis, synthesis;
    double noise;
    Tensor support;  // null if empty in all maps
  };

  const ShearField& field_;
  GaussianPrior& prior_;
  Index iteration_count_;
  float min_sigma_;
  Tensor whitening_;
  std::vector<Plane> planes_;
};

}  // namespace skytape
