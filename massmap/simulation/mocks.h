#pragma once

// Mock convergence maps: haloes on a clustered field.

#include <memory>
#include <optional>

#include "autograd/tensor.h"
#include "base/progress.h"
#include "base/random.h"
#include "massmap/maps/lensing_maps.h"
#include "massmap/simulation/halo_model.h"

namespace skytape {

struct MockSky {
  Cosmology cosmology;
  float halo_bias = 1.7F;
  double concentration = 1;      // a factor that models baryonic effects
  double resolution_arcmin = 0;  // the rms of a blur, as in coarse simulations
  double shot_noise = 2e-13;     // the C_ℓ of white noise, as in fine ones

  // If given, each map is filtered to have this spectrum in broad bands of ℓ.
  std::optional<PowerSpectrum> spectrum;
};

// Draws the parameters from wide priors.
MockSky draw_sky(Random random);

// A sky with this spectrum, with a source redshift that approximately matches its amplitude.
MockSky make_matching_sky(const PowerSpectrum& spectrum);

struct MockDraw {
  std::shared_ptr<const MockSky> sky;  // draws that share one also share their tables
  double pixel_arcmin;
  Random random;
};

// Periodic maps of mean zero: [draws, height, width]. Either all skies have a spectrum, or none.
Tensor draw_mocks(Context& context, const std::vector<MockDraw>& draws, Index height, Index width);

struct KappaSimulationOptions {
  Index count = 1;
  Index size = 256;
  double pixel_arcmin = 0.5;
  std::optional<PowerSpectrum> spectrum;
  Cosmology cosmology;  // without a spectrum
  bool varied = false;  // each map from draw_sky instead
};

KappaMaps simulate_kappa(Context& context, const KappaSimulationOptions& options, Random random,
                         const Progress& progress = ignore_progress);

}  // namespace skytape
