#pragma once

// Mock surveys, which have a mask and noise but no shear, and their simulated observations.

#include "massmap/maps/lensing_maps.h"
#include "ops/fourier/fourier_filter.h"
#include "ops/noise.h"

namespace skytape {

inline constexpr double kShapeNoise = 0.27;  // rms ellipticity per component

// Poisson galaxy counts over the whole of `field`.
ShearMaps make_mock_survey(const KappaMaps& field, double galaxies_per_square_arcmin,
                           Random random);

// A random survey whose noise in a square arcminute is about `depth`: with or without Poisson
// counts, uneven depth, holes and an irregular boundary.
ShearMaps draw_survey(Index height, Index width, double pixel_arcmin, double depth, Random random);

// Shears each whole map, crops a survey's field from its centre, and adds that survey's noise.
class ShearSimulator {
 public:
  // `sigma` is [surveys, height, width]; the source is for messages.
  ShearSimulator(Tensor sigma, std::string survey_source)
      : sigma_(std::move(sigma)), survey_source_(std::move(survey_source)) {}

  // [n, map height, map width] → [n, 2, height, width], for maps that are always of one size.
  Tensor operator()(const Tensor& kappa, const std::string& source, const RandomStreams& randoms);

 private:
  Tensor sigma_;
  std::string survey_source_;
  std::optional<FourierFilter> to_shear_;
};

// Applies ShearSimulator to all of `maps`.
ShearMaps simulate_shear(Context& context, const KappaMaps& maps, const ShearMaps& survey,
                         Random random);

}  // namespace skytape
