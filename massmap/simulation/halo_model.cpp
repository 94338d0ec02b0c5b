#include "massmap/simulation/halo_model.h"

#include <algorithm>
#include <cmath>

namespace skytape {
namespace {

// Lengths are comoving, in Mpc/h, and masses in solar masses over h.
constexpr double kHubbleDistance = 2998;
constexpr double kCriticalDensity = 2.775e11;
constexpr double kPi = std::numbers::pi;

// The linear matter power spectrum today.
class MatterPower {
 public:
  explicit MatterPower(const Cosmology& cosmology) : shape_(0.57 * cosmology.omega_matter) {
    scale_ = square(cosmology.sigma8 / compute_sphere_rms(8));
  }

  double operator()(double k) const {
    const double q = k / shape_;
    const double polynomial = 1 + q * (3.89 + q * (259.2 + q * (162.8 + q * 2027)));
    return scale_ * std::pow(k, 0.96) * square(std::log1p(2.34 * q) / (2.34 * q)) /
           std::sqrt(polynomial);
  }

  double compute_sphere_rms(double radius) const {
    constexpr double kLogStep = 0.15;
    double variance = 0;
    for (int i = 0; i < 48; ++i) {
      const double x = 0.02 * std::exp(kLogStep * i);
      const double k = x / radius;
      const double window = 3 * (std::sin(x) - x * std::cos(x)) / (x * x * x);
      variance += kLogStep * k * k * k * (*this)(k)*square(window) / (2 * kPi * kPi);
    }
    return std::sqrt(variance);
  }

 private:
  double shape_;
  double scale_ = 1;
};

struct LensPlane {
  double redshift, distance, thickness, growth;
  double efficiency;  // κ per unit of density contrast and of thickness
};

std::vector<LensPlane> make_lens_planes(const Cosmology& cosmology) {
  constexpr int kPlaneCount = 16;
  const double omega_m = cosmology.omega_matter;
  const auto hubble_squared = [&](double z) { return omega_m * std::pow(1 + z, 3) + 1 - omega_m; };
  const auto growth = [&](double z) {  // Carroll, Press and Turner's fit
    const double fraction = omega_m * std::pow(1 + z, 3) / hubble_squared(z);
    return fraction / (1 + z) /
           (std::pow(fraction, 4.0 / 7) - (1 - fraction) +
            (1 + fraction / 2) * (1 + (1 - fraction) / 70));
  };
  const double step = cosmology.source_redshift / kPlaneCount;
  std::vector<LensPlane> planes;
  double source_distance = 0;
  for (int i = 0; i < kPlaneCount; ++i) {
    const double z = (i + 0.5) * step;
    const double thickness = kHubbleDistance * step / std::sqrt(hubble_squared(z));
    planes.push_back({z, source_distance + thickness / 2, thickness, growth(z) / growth(0)});
    source_distance += thickness;
  }
  for (LensPlane& plane : planes) {
    plane.efficiency = 1.5 * omega_m / square(kHubbleDistance) * (1 + plane.redshift) *
                       plane.distance * (1 - plane.distance / source_distance);
  }
  return planes;
}

// The fraction of all matter in haloes, per e-fold of the peak height.
double compute_mass_fraction(double peak_height) {
  const double x = 0.707 * square(peak_height);
  return 0.3222 * std::sqrt(2 * x / kPi) * (1 + std::pow(x, -0.3)) * std::exp(-x / 2);
}

std::vector<HaloClass> make_halo_classes(const std::vector<LensPlane>& planes,
                                         const MatterPower& power, double density) {
  const auto get_bin_mass = [](double bin) { return std::pow(10, 10.5 + kHaloMassBinDex * bin); };
  const auto compute_radius = [&](double mass) {
    return std::cbrt(3 * mass / (4 * kPi * density));
  };
  std::vector<HaloClass> classes;
  for (int bin = 0; bin < 20; ++bin) {
    const double mass = get_bin_mass(bin + 0.5);
    const double lower_rms = power.compute_sphere_rms(compute_radius(get_bin_mass(bin)));
    const double upper_rms = power.compute_sphere_rms(compute_radius(get_bin_mass(bin + 1)));
    for (const LensPlane& plane : planes) {
      const double peak_height = 1.686 / (std::sqrt(lower_rms * upper_rms) * plane.growth);
      const double number_density =
          density / mass * compute_mass_fraction(peak_height) * std::log(lower_rms / upper_rms);
      const double length_per_arcmin = plane.distance * kArcmin;
      classes.push_back({number_density * square(length_per_arcmin) * plane.thickness,
                         plane.efficiency * mass / density / square(length_per_arcmin),
                         compute_radius(mass / 200) / length_per_arcmin,
                         10.1 * std::pow(mass / 2e12, -0.081) / (1 + plane.redshift)});
    }
  }
  std::ranges::sort(classes, std::greater(), &HaloClass::strength);
  return classes;
}

PowerSpectrum project_spectrum(const std::vector<LensPlane>& planes, const MatterPower& power) {
  std::vector<double> ell{2};
  while (ell.back() < 1e5) ell.push_back(1.3 * ell.back());
  std::vector<double> sums(ell.size());
  for (std::size_t i = 0; i < ell.size(); ++i) {
    for (const LensPlane& plane : planes) {
      sums[i] += square(plane.efficiency * plane.growth / plane.distance) * plane.thickness *
                 power(ell[i] / plane.distance);
    }
  }
  return {ell, sums};
}

}  // namespace

HaloModel make_halo_model(const Cosmology& cosmology) {
  const MatterPower power(cosmology);
  const std::vector<LensPlane> planes = make_lens_planes(cosmology);
  double empty_beam = 0;
  for (const LensPlane& plane : planes) empty_beam += plane.efficiency * plane.thickness;
  return {make_halo_classes(planes, power, kCriticalDensity * cosmology.omega_matter), empty_beam,
          project_spectrum(planes, power)};
}

}  // namespace skytape
