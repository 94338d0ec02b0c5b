#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "massmap/catalogue/catalogue.h"

namespace skytape {

// The size of the cells of RA and Dec that are sampled as a whole.
inline constexpr double kSampleCellArcsec = 1;

struct SampledGalaxy {
  std::uint32_t cell_hash;
  std::array<std::int32_t, 2> cell;
  double ra, dec, weight;  // angles in radians
  std::complex<double> shear;
};

// A uniform random sample of bounded size from a stream of galaxies. It keeps the cells whose hash
// is below a threshold, so copies of a galaxy are kept together, and the order does not matter.
class GalaxySample {
 public:
  // The galaxies of a block that may belong to the sample. Thread-safe.
  std::vector<SampledGalaxy> select_candidates(const GalaxyBlock& galaxies,
                                               const ShearEstimator& estimator) const;
  void add_candidates(std::span<const SampledGalaxy> candidates);

  const std::vector<SampledGalaxy>& get_galaxies() const { return galaxies_; }

 private:
  std::vector<SampledGalaxy> galaxies_;
  std::atomic<std::uint32_t> hash_threshold_ = UINT32_MAX;
};

}  // namespace skytape
