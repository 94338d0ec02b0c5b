#pragma once

// Shear and convergence maps on the host, and their files.

#include <optional>
#include <string>

#include "io/array_view.h"
#include "massmap/maps/geometry.h"

namespace skytape {

inline constexpr Index kMaxMapSize = 16384;

// Shear is in the pixel frame. In a masked pixel sigma, the noise per component, is zero.
struct ShearMaps {
  std::string source;  // for messages
  Cube g1, g2, sigma;
  Geometry geometry;
  Index placeholder_count = 0;  // pixels that were masked for a huge SIGMA

  void write(const std::string& path, const Record& header) const;
};

struct KappaMaps {
  std::string source;
  Cube kappa;
  Geometry geometry;

  void write(const std::string& path, const Record& header) const;
};

// Maps are [height, width], and cubes [count, height, width].
struct ShearArrays {
  ArrayView g1, g2, sigma;
  Geometry geometry;
};
using ShearInput = Input<ShearArrays>;

struct KappaArrays {
  ArrayView kappa;
  Geometry geometry;
  ArrayView lower, upper, mask;  // optional, and only read from predictions
};
using KappaInput = Input<KappaArrays>;

void require_map_size(Index height, Index width, const std::string& source);

ShearMaps read_shear(const ShearInput& input, std::optional<double> pixel_arcmin = {});
KappaMaps read_kappa(const KappaInput& input, std::optional<double> pixel_arcmin = {},
                     bool allow_nan = false);
bool is_catalogue(const std::string& path);

// 1 where observed, 0 where masked.
Cube make_mask(const ShearMaps& shear);

}  // namespace skytape
