#pragma once

// The noise of a pixel's mean shear is √(Σ w² σ²) / Σw. A galaxy's σ² is modelled as a function of
// its weight times a factor for the local depth, and both are fitted to the galaxies' scatter.

#include <complex>
#include <vector>

#include "base/huge_pages.h"
#include "io/cube.h"
#include "massmap/catalogue/galaxy_sample.h"

namespace skytape {

// Sums over the galaxies of a pixel, of weight w and shear γ.
struct ShearSum {
  void add(const ShearSum& other) {
    shear += other.shear;
    weight += other.weight;
    weight_squared += other.weight_squared;
    shear_squared += other.shear_squared;
  }

  double count_effective_galaxies() const { return square(weight) / weight_squared; }

  std::complex<double> shear;  // Σ w γ
  double weight = 0;           // Σ w
  double weight_squared = 0;   // Σ w²
  double shear_squared = 0;    // Σ w² |γ|²
};

// The ShearSum of every pixel. Binning is bound by cache misses, so a pixel's sums must not
// straddle two cache lines; Σ w² |γ|², which only estimates a variance, is stored separately as a
// float.
class ShearSums {
 public:
  explicit ShearSums(Index pixel_count = 0)
      : means_(make_huge_page_zeros<MeanSum>(pixel_count)), squares_(pixel_count) {}

  Index size() const { return std::ssize(means_); }
  bool is_observed(Index pixel) const { return means_[pixel].weight_squared > 0; }
  ShearSum operator[](Index pixel) const {
    const MeanSum& sum = means_[pixel];
    return {sum.shear, sum.weight, sum.weight_squared, squares_[pixel]};
  }

  void prefetch(Index pixel) const {
    __builtin_prefetch(&means_[pixel], 1);
    __builtin_prefetch(&squares_[pixel], 1);
  }

  void add_galaxy(Index pixel, double weight, std::complex<double> shear) {
    MeanSum& sum = means_[pixel];
    shear *= weight;
    sum.shear += shear;
    sum.weight += weight;
    sum.weight_squared += square(weight);
    squares_[pixel] += static_cast<float>(square(shear.real()) + square(shear.imag()));
  }

 private:
  struct alignas(32) MeanSum {
    std::complex<double> shear;
    double weight = 0, weight_squared = 0;
  };

  std::vector<MeanSum> means_;
  std::vector<float> squares_;
};

struct PixelNoise {
  Cube sigma;              // per component, and 0 in an empty pixel
  double shape_noise = 0;  // a typical galaxy's rms per component about the local mean shear
  Index region_count = 1;  // of different depth
  bool depends_on_weight = false;
};

// `dispersion` is the weighted rms per component of all galaxies. It is every galaxy's σ unless the
// data differ significantly from that. No σ exceeds `max_shear`, the largest |γ|.
PixelNoise estimate_pixel_noise(const ShearSums& pixels, Index height, Index width,
                                double dispersion, double max_shear, const GalaxySample& sample);

}  // namespace skytape
