#include "massmap/simulation/mocks.h"

#include <cmath>
#include <deque>

#include "autograd/batches.h"
#include "io/system/free_memory.h"
#include "massmap/linear/mode_power.h"
#include "massmap/simulation/haloes.h"
#include "massmap/simulation/mock_functors.h"
#include "ops/elementwise.h"
#include "ops/fourier/fourier_filter.h"
#include "ops/noise.h"

namespace skytape {
namespace {

// The host-side parameters of a batch of mocks.
struct MockTables {
  explicit MockTables(const std::vector<MockDraw>& draws) {
    const bool is_shared_sky = std::ranges::all_of(draws, [&](const MockDraw& draw) {
      return draw.sky == draws[0].sky && draw.pixel_arcmin == draws[0].pixel_arcmin;
    });
    double empty_beam = 0;
    for (const auto& [sky, arcmin, random] : draws) {
      if (halo_tables.empty() || !is_shared_sky) {
        const HaloModel model = make_halo_model(sky->cosmology);
        empty_beam = model.empty_beam;
        halo_tables.emplace_back(model, arcmin, sky->concentration);
        linear_spectra.push_back(model.linear_spectrum);
        if (sky->spectrum) target_spectra.push_back(*sky->spectrum);
      }
      const double noise_variance =
          halo_tables.back().unresolved_variance + sky->shot_noise / square(arcmin * kArcmin);
      parameters.push_back({sky->halo_bias, empty_beam,
                            static_cast<float>(std::sqrt(noise_variance)),
                            sky->resolution_arcmin / arcmin});
      halo_draws.push_back({&halo_tables.back(), random.make_stream(1)});
      pixel_sizes.push_back(arcmin);
      randoms.push_back(random);
    }
  }

  // One for each draw, or one for all.
  std::deque<HaloTable> halo_tables;
  std::vector<PowerSpectrum> linear_spectra, target_spectra;

  std::vector<MockParameters> parameters;
  std::vector<HaloDraw> halo_draws;
  std::vector<double> pixel_sizes;
  RandomStreams randoms;
};

// Gains that give each map its target spectrum in broad bands.
Tensor compute_matching_gains(const Tensor& modes, const ModePower& target,
                              const Array<double>& pixel_arcmin) {
  Context& context = modes.context();
  const ModeGrids& grids = target.grids();
  const Index map_count = target.item_count();
  const Array<ModeBand> bands =
      sum_bands(context, grids, map_count,
                MeasuredAndTargetPower{grids, modes.data(), target.quadrants().data()});
  const Index band_count = bands.size() / map_count;
  const SpectrumTables excess(context, map_count, band_count + 1);
  for_each(context, map_count,
           TabulateExcessPower{bands.data(), band_count, grids.height * grids.width,
                               excess.values.data()});
  return ModePower(excess, grids.height, grids.width, pixel_arcmin)
      .transform(InverseExcessGain{grids});
}

double compute_large_scale_variance(const PowerSpectrum& spectrum) {
  constexpr double kStep = 20;
  double variance = 0;
  for (int band = 0; band < 500; ++band) {
    const double ell = (band + 0.5) * kStep;
    variance += kStep * ell * spectrum(ell) / (2 * std::numbers::pi);
  }
  return variance;
}

}  // namespace

MockSky draw_sky(Random random) {
  const double omega_m = random.log_uniform(0, 0.2F, 0.45F);
  const double s8 = random.log_uniform(1, 0.7F, 0.95F);  // S₈
  return {{omega_m, s8 / std::sqrt(omega_m / 0.3), random.log_uniform(2, 0.5F, 2.5F)},
          random.log_uniform(6, 1.3F, 2.3F),
          random.log_uniform(3, 0.75F, 1.3F),
          std::max(0.0, 0.8 * random.uniform(4) - 0.5),
          random.log_uniform(5, 5e-14F, 1e-12F)};
}

MockSky make_matching_sky(const PowerSpectrum& spectrum) {
  const double amplitude = compute_large_scale_variance(spectrum) /
                           compute_large_scale_variance(PowerSpectrum(SpectrumModel(), 0.1));
  // The power grows about as the square of the redshift.
  return {.cosmology = {.source_redshift = std::clamp(0.95 * std::sqrt(amplitude), 0.4, 3.0)},
          .spectrum = spectrum};
}

Tensor draw_mocks(Context& context, const std::vector<MockDraw>& draws, Index height, Index width) {
  const MockTables tables(draws);
  const Array mocks(context, tables.parameters);
  const Array pixel_arcmin(context, tables.pixel_sizes);
  const Shape shape{std::ssize(draws), height, width};
  const Extent extent(shape[0], height * width);
  const FourierFilter grid(height, width);
  const auto draw_noise = [&](Index stream_index) {
    return draw_white_noise(context, shape, make_substreams(tables.randoms, stream_index));
  };

  const ModePower linear({context, tables.linear_spectra}, height, width, pixel_arcmin);
  const Tensor contrast =
      grid.replace_response(linear.transform(ContrastGain{mocks.data()}))(draw_noise(0));
  const auto make_lognormal = [&](bool is_biased) {
    const Tensor density(context, shape);
    for_each(context, extent,
             ExponentiateContrast{mocks.data(), is_biased, contrast.data(), density.data()});
    return divide_items(density, compute_item_means(density));
  };
  const Tensor kappa = draw_haloes(tables.halo_draws, make_lognormal(true));
  for_each(context, extent,
           AddDiffuseMatter{mocks.data(), compute_item_means(kappa).data(),
                            make_lognormal(false).data(), draw_noise(2).data(), kappa.data()});

  if (tables.target_spectra.empty()) {
    return subtract_item_means(
        grid.replace_response(linear.transform(ResolutionGain{mocks.data()}))(kappa));
  }
  const ModePower target({context, tables.target_spectra}, height, width, pixel_arcmin);
  return grid.replace_response(
      compute_matching_gains(grid.compute_spectra(kappa), target, pixel_arcmin))(kappa);
}

KappaMaps simulate_kappa(Context& context, const KappaSimulationOptions& options, Random random,
                         const Progress& progress) {
  constexpr Index kMaxPixelCount = Index{1} << 31;
  require_pixel_size(options.pixel_arcmin, "`pixel_arcmin`");
  require(options.size >= 2 && options.size <= kMaxMapSize, "`size` must be from 2 to {}, not {}",
          kMaxMapSize, options.size);
  require(options.count >= 1 && options.count <= kMaxPixelCount / square(options.size),
          "`count` must be from 1 to {} at this size, not {}",
          kMaxPixelCount / square(options.size), options.count);
  const auto& [omega_m, sigma8, redshift] = options.cosmology;
  require(omega_m >= 0.1 && omega_m <= 0.7, "`omega_m` must be from 0.1 to 0.7, not {}", omega_m);
  require(sigma8 >= 0.4 && sigma8 <= 1.4, "`sigma8` must be from 0.4 to 1.4, not {}", sigma8);
  require(redshift >= 0.2 && redshift <= 4, "`source_redshift` must be from 0.2 to 4, not {}",
          redshift);
  require_memory(static_cast<double>((4 * options.count + 24) * square(options.size)),
                 "`size` and `count`", "this simulation");
  const auto fixed = std::make_shared<MockSky>(
      options.spectrum ? make_matching_sky(*options.spectrum) : MockSky{options.cosmology});
  KappaMaps maps{
      "the mock maps", {options.count, options.size, options.size}, {options.pixel_arcmin}};
  maps.kappa.values.reserve(options.count * maps.kappa.pixel_count());
  const Index batch_size = choose_batch_size(context, options.count, maps.kappa.pixel_count(), 24);
  for (Index first = 0; first < options.count; first += batch_size) {
    std::vector<MockDraw> draws;
    for (const Random draw :
         make_streams(random, first, std::min(batch_size, options.count - first))) {
      draws.push_back({options.varied ? std::make_shared<MockSky>(draw_sky(draw)) : fixed,
                       options.pixel_arcmin, draw});
    }
    maps.kappa.values.append_range(draw_mocks(context, draws, options.size, options.size).read());
    progress("simulating", first + std::ssize(draws), options.count);
  }
  return maps;
}

}  // namespace skytape
