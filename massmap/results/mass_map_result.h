#pragma once

#include "massmap/maps/lensing_maps.h"

namespace skytape {

// The images of a result. Those that were not computed are empty.
struct MassMaps {
  Geometry geometry;
  Cube mask;
  Cube kappa, lower, upper;
  Cube spread;                   // the first, uncalibrated rms error
  Cube b_mode, signal_to_noise;  // of the smoothed Kaiser-Squires map
  Cube samples;                  // each map's posterior samples in turn

  // Sets the dimensions of `cube` from the mask and from its value count.
  void set_shape(Cube& cube) const;

  // Appends maps of the mask's size to `cube`.
  void append(Cube& cube, std::span<const float> maps) const;

  // Each cube with the name of its FITS image.
  auto list_images(this auto& self) {
    return std::vector{std::pair{"KAPPA", &self.kappa}, {"LOWER", &self.lower},
                       {"UPPER", &self.upper},          {"MASK", &self.mask},
                       {"SPREAD", &self.spread},        {"BMODE", &self.b_mode},
                       {"SNR", &self.signal_to_noise},  {"SAMPLES", &self.samples}};
  }

  void write(const std::string& path, const Record& header) const;

  // Accuracy and coverage.
  Record compute_scores(const KappaMaps& truth) const;
};

}  // namespace skytape
