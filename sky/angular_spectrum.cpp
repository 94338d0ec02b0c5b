#include "sky/angular_spectrum.h"

#include <alm.h>
#include <alm_healpix_tools.h>
#include <alm_powspec_tools.h>
#include <healpix_map.h>
#include <powspec.h>

#include "base/error.h"
#include "base/text.h"
#include "io/system/files.h"
#include "io/system/free_memory.h"

namespace skytape {

AngularSpectrum compute_angular_spectrum(const SkyMap& map, const std::optional<SkyMap>& mask,
                                         std::optional<Index> lmax, bool remove_mean) {
  constexpr int kIterationCount = 3;
  const auto nside = static_cast<int>(map.grid.nside);
  const Index max_ell = lmax.value_or(3 * nside - 1);
  require(max_ell >= 0 && max_ell <= 4 * nside, "`lmax` must be from 0 to {} at NSIDE {}, not {}",
          4 * nside, nside, max_ell);
  if (mask) require_same_grid(mask->grid, mask->source, map.grid, map.source);
  const auto get_window = [&](int p) {
    if (map.values[p] == kUnseen || (mask && mask->values[p] == kUnseen)) return 0.0;
    return mask ? mask->values[p] : 1.0;
  };

  require_memory((map.is_polarised() ? 48.0 : 16.0) *
                     static_cast<double>(map.grid.pixel_count() + square(max_ell)),
                 map.source, "its spectrum");
  Healpix_Map<double> masked(nside, RING, SET_NSIDE);
  double area = 0;
  double squared_area = 0;
  double sum = 0;
  for (int p = 0; p < masked.Npix(); ++p) {
    area += get_window(p);
    squared_area += square(get_window(p));
    sum += get_window(p) * map.values[p];
  }
  require(squared_area > 0, "{}: no pixel is both seen and unmasked", map.source);
  for (int p = 0; p < masked.Npix(); ++p) {
    masked[p] = get_window(p) * (map.values[p] - (remove_mean ? sum / area : 0));
  }

  const auto order = static_cast<int>(max_ell);
  const arr<double> ring_weights(2 * map.grid.nside, 1);
  const auto to_vector = [](const arr<double>& values) {
    return std::vector(values.begin(), values.end());
  };
  Alm<xcomplex<double>> alm(order, order);
  PowSpec spectrum;
  if (!map.is_polarised()) {
    map2alm_iter(masked, alm, kIterationCount, ring_weights);
    extract_powspec(alm, spectrum);
    return {to_vector(spectrum.tt()), squared_area / masked.Npix()};
  }

  Healpix_Map<double> q(nside, RING, SET_NSIDE);
  Healpix_Map<double> u(nside, RING, SET_NSIDE);
  double polarised_squared_area = 0;
  for (int p = 0; p < masked.Npix(); ++p) {
    const double window = map.q[p] == kUnseen || map.u[p] == kUnseen ? 0 : get_window(p);
    polarised_squared_area += square(window);
    q[p] = window * map.q[p];
    u[p] = window * map.u[p];
  }
  require(order >= 2, "`lmax` must be at least 2 for a polarised map, not {}", order);
  Alm<xcomplex<double>> e_alm(order, order);
  Alm<xcomplex<double>> b_alm(order, order);
  map2alm_pol_iter(masked, q, u, alm, e_alm, b_alm, kIterationCount, ring_weights);
  extract_powspec(alm, e_alm, b_alm, spectrum);
  return {.power = to_vector(spectrum.tt()),
          .sky_fraction = squared_area / masked.Npix(),
          .ee = to_vector(spectrum.gg()),
          .bb = to_vector(spectrum.cc()),
          .te = to_vector(spectrum.tg()),
          .polarised_sky_fraction = polarised_squared_area / masked.Npix()};
}

void AngularSpectrum::write(const std::string& path, const Record& header) const {
  std::string text;
  for (const auto& [keyword, value] : header) {
    text += fmt::format("# {}: {}\n", to_lower_case(keyword), to_exact_string(value));
  }
  text += fmt::format("# sky_fraction: {}\n", sky_fraction);
  if (!ee.empty()) text += fmt::format("# polarised_sky_fraction: {}\n", polarised_sky_fraction);
  text += fmt::format("# ell C_ell C_ell/sky_fraction{}\n", ee.empty() ? "" : " EE BB TE");
  for (std::size_t ell = 0; ell < power.size(); ++ell) {
    text += fmt::format("{} {:.9e} {:.9e}", ell, power[ell], power[ell] / sky_fraction);
    if (!ee.empty()) text += fmt::format(" {:.9e} {:.9e} {:.9e}", ee[ell], bb[ell], te[ell]);
    text += '\n';
  }
  write_file(path, text);
}

}  // namespace skytape
