#pragma once

// The mean halo population and the linear density field between the observer and the sources.

#include <vector>

#include "massmap/linear/power_spectrum.h"

namespace skytape {

// Flat ΛCDM.
struct Cosmology {
  double omega_matter = 0.31;
  double sigma8 = 0.82;
  double source_redshift = 1;
};

// The haloes of one bin of mass and redshift.
struct HaloClass {
  double surface_density;
  double strength;       // ∫κ d²θ within the radius, in square arcminutes
  double radius_arcmin;  // where the mean density inside is 200 times the universe's
  double concentration;
};

inline constexpr double kHaloMassBinDex = 0.25;

struct HaloModel {
  std::vector<HaloClass> classes;  // the strongest first
  double empty_beam;               // -κ of a line of sight with no matter
  PowerSpectrum linear_spectrum;
};

// Sheth-Tormen counts, Duffy concentrations, the BBKS transfer function and Limber's projection.
HaloModel make_halo_model(const Cosmology& cosmology);

}  // namespace skytape
