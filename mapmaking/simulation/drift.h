#pragma once

#include <span>
#include <vector>

#include "base/random.h"

namespace skytape {

// Noise whose spectrum is (knee / f)^slope times that of unit white noise, with f in cycles per
// spin. It is a sum over octaves of interpolated random knots, so spins can be drawn in any order.
class Drift {
 public:
  Drift(double knee, double slope, Index samples_per_spin, Index spin_count, Random random);

  // Adds `factor` times one spin's samples.
  void add_spin(Index spin, double factor, std::span<double> samples) const;

 private:
  struct Octave {
    double knots_per_sample, rms;
    Random random;
  };
  std::vector<Octave> octaves_;
};

}  // namespace skytape
