#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/uninitialised_vector.h"
#include "io/array_view.h"
#include "io/plot/plot.h"
#include "sky/healpix_grid.h"

namespace skytape {

// Full-sky maps in RING order, with kUnseen in unobserved pixels.
struct SkyMap {
  HealpixGrid grid;
  UninitialisedVector<double> values;
  UninitialisedVector<double> weight, correction;  // in results only
  std::string unit;
  std::string source;  // for messages

  // Only in a polarised map, whose `values` are I. Q and U follow the COSMO convention, and are
  // kUnseen in pixels that cannot be solved.
  UninitialisedVector<double> q, u;
  // Only in a polarised result; 0 in unobserved pixels.
  UninitialisedVector<double> hits;
  std::array<UninitialisedVector<double>, 6> covariance;  // II, IQ, IU, QQ, QU, UU, in unit²
  UninitialisedVector<double> reciprocal_condition;  // the smallest over the largest eigenvalue

  bool is_polarised() const { return !q.empty(); }

  // Calls visit(name, values, unit) for each column of a file, in order, even if it is empty.
  template <class Self, class Visit>
  void for_each_column(this Self& self, const Visit& visit) {
    constexpr std::array kCovarianceNames{"COV_II", "COV_IQ", "COV_IU",
                                          "COV_QQ", "COV_QU", "COV_UU"};
    const std::string no_unit;
    visit(self.is_polarised() ? "I" : "SIGNAL", self.values, self.unit);
    visit("Q", self.q, self.unit);
    visit("U", self.u, self.unit);
    visit("HITS", self.hits, no_unit);
    for (std::size_t k = 0; k < kCovarianceNames.size(); ++k) {
      visit(kCovarianceNames[k], self.covariance[k],
            self.unit.empty() ? "" : "(" + self.unit + ")^2");
    }
    visit("RCOND", self.reciprocal_condition, no_unit);
    visit("WEIGHT", self.weight, no_unit);
    visit("CORRECTION", self.correction, self.unit);
  }
  Record make_keywords() const;
};

struct NamedMap {
  std::string name;
  SkyMap map;
};

// The contents of a sky map file: a table for each map, the main one first, then any loss curve.
struct SkyMaps {
  SkyMap map;
  std::vector<NamedMap> splits;
  std::vector<float> losses;

  void write(const std::string& path, const Record& header) const;
};

// One value for each pixel of the full sky.
struct SkyMapArray {
  ArrayView values;
  bool is_nested = false;
  std::string frame;  // G, E or C; empty if unknown
  ArrayView q, u;     // absent if unpolarised
};
using SkyMapInput = Input<SkyMapArray>;

bool select_healpix_table(FitsReader& file);

// The first map of any HEALPix file, or of its named table: RING or NESTED, full or partial.
// FILE:NAME takes another table, or another column by its name or its number from 1.
SkyMap read_sky_map(const SkyMapInput& input, const std::string& table = {});
// The same, with Q and U if the next two columns are named Q and U, or start with Q_ and U_.
SkyMap read_stokes_map(const SkyMapInput& input, const std::string& table = {});
std::string read_map_column_name(const SkyMapInput& input, const std::string& table = {});

// Rejects a map with values below -0.1, which is probably a sky map and not a mask.
SkyMap read_mask(const SkyMapInput& input);

// Throws InputError if the Nside, frame or unit differs, or if `map` has no observed pixels.
void require_comparable(const SkyMap& map, const HealpixGrid& grid, const std::string& unit,
                        const std::string& source);

// Each uses only the pixels that are observed in all its inputs. Only subtract_maps changes Q and
// U, which it keeps if both maps have them.
SkyMap subtract_maps(const SkyMap& a, const SkyMap& b);
SkyMap subtract_mean(SkyMap map);
SkyMap regress_out(SkyMap map, const SkyMap& regressor);  // by least squares, with a constant
double compute_rms(std::span<const double> values);

// Longitude 0 is in the middle, and east to the left.
MapPlot plot_mollweide(const SkyMap& map, std::string title);

}  // namespace skytape
