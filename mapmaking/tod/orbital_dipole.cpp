#include "mapmaking/tod/orbital_dipole.h"

#include <healpix_base.h>

#include "sky/frames.h"

namespace skytape {
namespace {

// The mean of a run of samples in one pixel.
struct DipoleRow {
  Index segment, pixel;
  double weight;
  std::array<double, 2> values;  // the data and the dipole
};

// Subtracts the weighted mean of each group of rows.
void subtract_group_means(std::vector<DipoleRow>& rows, Index DipoleRow::* group,
                          Index group_count) {
  std::vector<std::array<double, 3>> sums(group_count);
  for (const DipoleRow& row : rows) {
    auto& [data, dipole, weight] = sums[row.*group];
    data += row.weight * row.values[0];
    dipole += row.weight * row.values[1];
    weight += row.weight;
  }
  for (DipoleRow& row : rows) {
    const auto& [data, dipole, weight] = sums[row.*group];
    row.values[0] -= data / weight;
    row.values[1] -= dipole / weight;
  }
}

}  // namespace

OrbitalDipole::OrbitalDipole(const std::string& frame, double kelvin_scale)
    : solar_beta_(make_frame_rotation("G", frame)
                      .Transform(pointing((90 - 48.253) * kDegree, 264.021 * kDegree).to_vec3()) *
                  (369.82 / kSpeedOfLight)),
      monopole_(2.72548 / kelvin_scale) {}

std::optional<DipoleAmplitude> fit_dipole_amplitude(const OrbitalDipole& dipole, Index nside,
                                                    const std::vector<DipoleSegment>& segments) {
  constexpr int kIterationCount = 20;
  constexpr double kMinEffectiveSegments = 4;
  const Healpix_Base base(static_cast<int>(nside), RING, SET_NSIDE);
  std::vector<DipoleRow> rows;
  for (Index s = 0; s < std::ssize(segments); ++s) {
    const RingBatch& samples = segments[s].samples;
    for (Index first = 0, last = 0; first < samples.size(); first = last) {
      const int pixel = samples.pixel[first];
      double sum = 0;
      for (; last < samples.size() && samples.pixel[last] == pixel; ++last) {
        sum += samples.signal[last];
      }
      const auto count = static_cast<double>(last - first);
      // At the pixel's centre, so that the sky's gradient does not correlate with the dipole.
      rows.push_back({s,
                      pixel,
                      count * samples.weight[first],
                      {sum / count, dipole.evaluate(segments[s].velocity, base.pix2vec(pixel))}});
    }
  }
  double initial_norm = 0;
  for (const DipoleRow& row : rows) initial_norm += row.weight * square(row.values[1]);
  // Both columns undergo the same linear map, so the ratio is unbiased before convergence.
  for (int iteration = 0; iteration < kIterationCount; ++iteration) {
    subtract_group_means(rows, &DipoleRow::pixel, base.Npix());
    subtract_group_means(rows, &DipoleRow::segment, std::ssize(segments));
  }
  std::vector<double> products(segments.size());
  std::vector<double> norms(segments.size());
  for (const DipoleRow& row : rows) {
    products[row.segment] += row.weight * row.values[0] * row.values[1];
    norms[row.segment] += row.weight * square(row.values[1]);
  }
  const double norm = std::ranges::fold_left(norms, 0.0, std::plus());
  if (!(norm > 1e-12 * initial_norm && norm >= kMinEffectiveSegments * std::ranges::max(norms))) {
    return std::nullopt;
  }
  const double amplitude = std::ranges::fold_left(products, 0.0, std::plus()) / norm;
  // The scatter between segments includes the correlated noise within each.
  double scatter = 0;
  for (std::size_t s = 0; s < segments.size(); ++s) {
    scatter += square(products[s] - amplitude * norms[s]);
  }
  return DipoleAmplitude{amplitude, std::sqrt(scatter) / norm};
}

}  // namespace skytape
