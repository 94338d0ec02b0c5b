#include "massmap/catalogue/galaxy_sample.h"

#include "base/wide_vectors.h"
#include "io/angle_unit.h"

namespace skytape {
namespace {

std::array<std::int32_t, 2> compute_sample_cell(const Galaxy& galaxy) {
  constexpr double kCellsPerRadian = 3600 / kSampleCellArcsec / kRadiansPerDegree;
  return {static_cast<std::int32_t>(galaxy.ra * kCellsPerRadian),
          static_cast<std::int32_t>(galaxy.dec * kCellsPerRadian)};
}

// Multiplications by odd constants and xor-shifts, in 32 bits so that they vectorise.
std::uint32_t hash_cell(std::array<std::int32_t, 2> cell) {
  std::uint32_t hash = (static_cast<std::uint32_t>(cell[0]) + 1) * 0x9E3779B1U;
  hash = (hash ^ (hash >> 15U) ^ static_cast<std::uint32_t>(cell[1])) * 0x85EBCA77U;
  return (hash ^ (hash >> 13U)) * 0xC2B2AE3DU;
}

SKYTAPE_WIDE_VECTORS std::uint32_t find_minimum_hash(const GalaxyBlock& galaxies, Index first,
                                                     Index last) {
  std::uint32_t minimum = UINT32_MAX;
  for (Index i = first; i < last; ++i) {
    minimum = std::min(minimum, hash_cell(compute_sample_cell(galaxies[i])));
  }
  return minimum;
}

}  // namespace

std::vector<SampledGalaxy> GalaxySample::select_candidates(const GalaxyBlock& galaxies,
                                                           const ShearEstimator& estimator) const {
  constexpr Index kChunkSize = 32;  // in a large catalogue, most chunks have no candidate
  const std::uint32_t threshold = hash_threshold_;
  std::vector<SampledGalaxy> candidates;
  for (Index first = 0; first < galaxies.count; first += kChunkSize) {
    const Index last = std::min(first + kChunkSize, galaxies.count);
    if (find_minimum_hash(galaxies, first, last) >= threshold) continue;
    for (Index i = first; i < last; ++i) {
      const auto cell = compute_sample_cell(galaxies[i]);
      const std::uint32_t hash = hash_cell(cell);
      if (hash >= threshold) continue;
      const Galaxy galaxy = galaxies[i];
      candidates.push_back({hash, cell, galaxy.ra, galaxy.dec, galaxy.weight, estimator(galaxy)});
    }
  }
  return candidates;
}

void GalaxySample::add_candidates(std::span<const SampledGalaxy> candidates) {
  constexpr std::size_t kCapacity = 1 << 13;
  for (const SampledGalaxy& candidate : candidates) {
    if (candidate.cell_hash < hash_threshold_) galaxies_.push_back(candidate);
    while (galaxies_.size() > kCapacity) {
      const std::uint32_t threshold = hash_threshold_ / 2;
      hash_threshold_ = threshold;
      std::erase_if(galaxies_, [=](const auto& galaxy) { return galaxy.cell_hash >= threshold; });
    }
  }
}

}  // namespace skytape
