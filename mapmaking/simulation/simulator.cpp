#include "mapmaking/simulation/simulator.h"

#include <healpix_base.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/parallel.h"
#include "io/system/free_memory.h"
#include "mapmaking/simulation/drift.h"
#include "mapmaking/simulation/satellite.h"
#include "sky/frames.h"

namespace skytape {
namespace {

constexpr Index kSamplesPerNside = 14;  // about two to a pixel

// The side lobes at one time. The image is interpolated bilinearly, and is periodic in phase. It is
// periodic in time too, unless its rows span the whole mission.
class SidelobeRow {
 public:
  SidelobeRow(const Cube& image, double fraction, double period_count) : values_(image.width + 2) {
    const double periods = fraction * period_count;
    const double y = (periods - std::floor(periods)) * static_cast<double>(image.height);
    const auto get_row = [&](Index dy) {
      const Index index = static_cast<Index>(y) + dy;
      return image.values.data() +
             (period_count > 1 ? index % image.height : std::min(index, image.height - 1)) *
                 image.width;
    };
    std::transform(get_row(0), get_row(0) + image.width, get_row(1), values_.begin(),
                   [&](double a, double b) { return a + (b - a) * (y - std::floor(y)); });
    values_[image.width] = values_[0];
    values_[image.width + 1] = values_[1];
  }

  double operator()(double turns) const {
    const double x = (turns - std::floor(turns)) * static_cast<double>(values_.size() - 2);
    const auto left = static_cast<Index>(x);
    return values_[left] + (values_[left + 1] - values_[left]) * (x - static_cast<double>(left));
  }

 private:
  std::vector<double> values_;
};

// The toy Galaxy is polarised perpendicular to its plane, as dust is.
SkyMap sample_sky(const RingSimulation& options, const Healpix_Base& base) {
  constexpr double kToyPolarisationFraction = 0.05;
  const rotmatrix galactic = make_frame_rotation("E", "G");
  const vec3 galactic_pole = make_frame_rotation("G", "E").Transform(vec3(0, 0, 1));
  const std::optional<SkyMap>& input = options.sky;
  const Healpix_Base input_base(static_cast<int>(input ? input->grid.nside : 1), RING, SET_NSIDE);
  SkyMap sky{.values = UninitialisedVector<double>(base.Npix())};
  if (options.is_polarised && (!input || input->is_polarised())) {
    sky.q.resize(base.Npix());
    sky.u.resize(base.Npix());
  }
#pragma omp parallel for schedule(static)
  for (int pixel = 0; pixel < base.Npix(); ++pixel) {
    const vec3 direction = base.pix2vec(pixel);
    const int input_pixel = input ? input_base.vec2pix(direction) : 0;
    sky.values[pixel] =
        input ? input->values[input_pixel] : evaluate_toy_galaxy(galactic.Transform(direction), 0);
    if (!sky.is_polarised()) continue;
    const Angle angle(2 * compute_position_angle(direction, galactic_pole));
    const double amplitude = kToyPolarisationFraction * sky.values[pixel];
    sky.q[pixel] = input ? input->q[input_pixel] : amplitude * angle.cos;
    sky.u[pixel] = input ? input->u[input_pixel] : amplitude * angle.sin;
  }
  return sky;
}

// First-order Markov processes, an octave apart and equal in variance, add up to a 1/f spectrum.
std::vector<double> draw_ring_offsets(const RingSimulation& options, Random random) {
  std::vector<double> offsets(options.ring_count);
  const auto octave_count = static_cast<int>(std::bit_width(offsets.size()));
  for (int octave = 0; octave < octave_count; ++octave) {
    const Random stream = random.make_stream(octave);
    const double correlation = std::exp(-std::ldexp(2, -octave));
    double value = stream.normal(-1);
    for (Index ring = 0; ring < options.ring_count; ++ring) {
      value = correlation * value + std::sqrt(1 - square(correlation)) * stream.normal(ring);
      offsets[ring] += options.offset_rms * value / std::sqrt(octave_count);
    }
  }
  return offsets;
}

void validate_options(const RingSimulation& options) {
  constexpr Index kMaxSamples = Index{1} << 32;
  require_nside(static_cast<double>(options.nside), "`nside`");
  const Index max_rings =
      std::min<Index>(1'000'000, kMaxSamples / (kSamplesPerNside * options.nside));
  require(options.ring_count >= 1 && options.ring_count <= max_rings,
          "`rings` must be from 1 to {} at this Nside, not {}", max_rings, options.ring_count);
  for (const double rms :
       {options.noise, options.sidelobe_rms, options.offset_rms, options.gain_error}) {
    require(rms >= 0 && rms <= 1e20,
            "`noise`, `sidelobe_rms`, `offsets` and `gain_error` must be from 0 to 10^20, not {}",
            rms);
  }
  const auto require_range = [](std::string_view option, auto value, double low, double high) {
    require(value >= low && value <= high, "{} must be from {:g} to {:g}, not {}", option, low,
            high, value);
  };
  require_range("`knee`", options.knee, 0, 1e6);
  require_range("`alpha`", options.alpha, 0.1, 3.5);
  require_range("`spins_per_ring`", options.spins_per_ring, 1, 100);
  require_range("`glitch_rate`", options.glitch_rate, 0, 0.1);
  require_range("`jumps`", options.jump_count, 0, 1000);
  require_range("`dipole`", options.dipole, 0, 1e20);
  require_range("`bandpass_error`", options.bandpass_error, 0, 1);
  const Index sky_nside = options.sky_nside.value_or(options.nside);
  require_nside(static_cast<double>(sky_nside), "`sky_nside`");
  require(sky_nside >= options.nside, "`sky_nside` must be at least `nside`, {}, not {}",
          options.nside, sky_nside);
  const Index bytes = (options.is_polarised ? 288 : 96) * square(sky_nside) +
                      7 * options.nside * options.ring_count;
  require_memory(static_cast<double>(bytes), "`nside` and `rings`", "this scan");
  if (!options.sky) return;
  for (const auto* values : {&options.sky->values, &options.sky->q, &options.sky->u}) {
    require(!std::ranges::contains(*values, kUnseen), "`sky` needs a map with no unseen pixels");
  }
}

struct Jump {
  double ring, size;  // the time is in rings
};

std::vector<Jump> draw_jumps(const RingSimulation& options, Random random) {
  constexpr double kRmsToNoise = 5;
  std::vector<Jump> jumps;
  jumps.reserve(options.jump_count);
  for (Index k = 0; k < options.jump_count; ++k) {
    jumps.push_back({static_cast<double>(options.ring_count) * random.uniform(2 * k),
                     kRmsToNoise * options.noise * random.normal(2 * k + 1)});
  }
  return jumps;
}

// Distinct from the streams of draw_ring_offsets.
enum NoiseStream : std::uint8_t { kDriftStream = 100, kJumpStream, kGlitchStream };

// An observation is a sequence of consecutive samples in one pixel, weighted by their count. A
// first pass finds the counts and the side lobes' rms; then rings can be generated independently.
class SimulatedDetector {
 public:
  SimulatedDetector(const RingSimulation& options, Index detector, Random random,
                    const Progress& progress)
      : ring_count_(options.ring_count),
        spins_per_ring_(options.spins_per_ring),
        noise_(options.noise),
        glitch_rate_(options.glitch_rate),
        is_polarised_(options.is_polarised),
        polariser_angle_(std::array{0, 90, 45, 135}[detector % 4] * kDegree),
        axes_(options.spin_axes ? SpinAxes(*options.spin_axes) : SpinAxes()),
        grid_{options.nside, options.sky ? options.sky->grid.frame : "E"},
        base_(static_cast<int>(options.nside), RING, SET_NSIDE),
        sky_base_(static_cast<int>(options.sky_nside.value_or(options.nside)), RING, SET_NSIDE),
        frame_(make_frame_rotation("E", grid_.frame)),
        sky_(sample_sky(options, sky_base_)),
        dipole_(frame_.Transform(pointing(101.2 * kDegree, 171.6 * kDegree).to_vec3()) *
                options.dipole),
        lobes_(options.sidelobes ? *options.sidelobes : make_toy_sidelobes(axes_)),
        opening_(kOpeningAngle + 0.1 * kDegree * static_cast<double>(detector)),
        shift_((options.phase_shift_degrees + 10 * static_cast<double>(detector)) / 360),
        step_(kTurn / static_cast<double>(kSamplesPerNside * options.nside)),
        random_(random),
        gain_(1 + (detector > 0 ? options.gain_error * random.normal(-1) : 0)),
        bandpass_(1 + (detector > 0 ? options.bandpass_error * random.normal(-2) : 0)),
        offsets_(draw_ring_offsets(options, random)),
        drift_(options.knee, options.alpha, kSamplesPerNside * options.nside,
               options.ring_count * spins_per_ring_, random.make_stream(kDriftStream)),
        jumps_(draw_jumps(options, random.make_stream(kJumpStream))),
        rings_(options.ring_count) {
    for (Index i = 0; i < kSamplesPerNside * options.nside; ++i) {
      phases_.emplace_back((static_cast<double>(i) + 0.5) * step_);
    }
    constexpr Index kRingsPerUpdate = 512;
    for (Index first = 0; first < options.ring_count; first += kRingsPerUpdate) {
      const Index count = std::min(kRingsPerUpdate, options.ring_count - first);
      parallel_for(count, [&](Index k) { rings_[first + k] = scan_ring(first + k); });
      progress("scanning", first + count, options.ring_count);
    }
    double sum = 0;
    double squares = 0;
    for (const Ring& ring : rings_) {
      ring_starts_.push_back(ring_starts_.back() + std::ssize(ring.run_lengths));
      sum += ring.lobe_sum;
      squares += ring.lobe_squares;
    }
    lobe_mean_ = sum / static_cast<double>(ring_starts_.back());
    const double variance = squares / static_cast<double>(ring_starts_.back()) - square(lobe_mean_);
    const double rms = options.sidelobe_rms * std::pow(0.7, detector);
    lobe_scale_ = variance > 0 ? rms / std::sqrt(variance) : 0;
  }

  const HealpixGrid& grid() const { return grid_; }

  void observe_rings(Index first_ring, Index last_ring, RingBatch& batch) const {
    batch.reset(ring_starts_[last_ring] - ring_starts_[first_ring], is_polarised_);
    for (Index ring = first_ring, i = ring_starts_[ring]; ring < last_ring; ++ring) {
      const SpinFrame spin = get_spin(ring);
      const SidelobeRow lobes = get_lobes(ring);
      const std::vector<double> baseline = compute_baseline(ring);
      for (Index first = 0; const Index hit_count : rings_[ring].run_lengths) {
        const int pixel = get_pixel(spin, first);
        const float phase = get_phase(first, first + hit_count);
        const double sidelobe_signal = lobe_scale_ * (evaluate_lobes(lobes, phase) - lobe_mean_);
        const auto weight = static_cast<double>(hit_count * spins_per_ring_);
        const double noise = noise_ * random_.normal(i) / std::sqrt(weight) + draw_glitch(i) +
                             std::reduce(&baseline[first], &baseline[first] + hit_count) /
                                 static_cast<double>(hit_count);
        const Index row = i++ - ring_starts_[first_ring];
        StokesWeights stokes{};
        if (is_polarised_) {
          batch.set_angle(row, compute_scan_angle(spin, phase) + polariser_angle_, 1);
          stokes = {batch.q_weight[row], batch.u_weight[row]};
        }
        batch.set_row(
            row, ring, pixel, phase,
            gain_ * (observe_sky(spin, pixel, first, hit_count, stokes) + sidelobe_signal) +
                offsets_[ring] + noise,
            weight);
        first += hit_count;
      }
    }
  }

 private:
  struct Ring {
    std::vector<std::uint8_t> run_lengths;
    double lobe_sum = 0, lobe_squares = 0;
  };

  double get_fraction(Index ring) const {
    return static_cast<double>(ring) / static_cast<double>(ring_count_);
  }
  SpinFrame get_spin(Index ring) const { return {axes_.get_axis(get_fraction(ring)), frame_}; }
  SidelobeRow get_lobes(Index ring) const {
    return {lobes_, get_fraction(ring), axes_.get_period_count()};
  }

  double compute_scan_angle(const SpinFrame& spin, double phase) const {
    return compute_position_angle(spin.get_direction(opening_, phase),
                                  spin.get_direction(kTurn / 4, phase + kTurn / 4));
  }

  struct StokesWeights {
    double q, u;
  };

  double observe_sky(const SpinFrame& spin, int pixel, Index first, Index hit_count,
                     StokesWeights stokes) const {
    const auto read_sky = [&](int p) {
      return sky_.values[p] +
             (sky_.is_polarised() ? stokes.q * sky_.q[p] + stokes.u * sky_.u[p] : 0);
    };
    if (sky_base_.Nside() == base_.Nside()) {
      return bandpass_ * read_sky(pixel) +
             (dipole_.SquaredLength() > 0 ? dotprod(dipole_, base_.pix2vec(pixel)) : 0);
    }
    double sum = 0;
    for (Index sample = first; sample < first + hit_count; ++sample) {
      const vec3 direction = spin.get_direction(opening_, phases_[sample]);
      sum += bandpass_ * read_sky(sky_base_.vec2pix(direction)) + dotprod(dipole_, direction);
    }
    return sum / static_cast<double>(hit_count);
  }

  // The drift and the jumps at each phase, averaged over the ring's spins.
  std::vector<double> compute_baseline(Index ring) const {
    std::vector<double> baseline(phases_.size());
    const auto spin_count = static_cast<double>(spins_per_ring_);
    for (Index spin = 0; spin < spins_per_ring_; ++spin) {
      drift_.add_spin(ring * spins_per_ring_ + spin, noise_ / spin_count, baseline);
    }
    for (const Jump& jump : jumps_) {
      const double spins_before = (jump.ring - static_cast<double>(ring)) * spin_count;
      for (Index i = 0; i < std::ssize(baseline); ++i) {
        const double unaffected_spins =
            std::ceil(spins_before - static_cast<double>(i) * step_ / kTurn);
        baseline[i] += jump.size * (1 - std::clamp(unaffected_spins / spin_count, 0.0, 1.0));
      }
    }
    return baseline;
  }

  // From 30 to 30,000 times the noise of one hit, evenly in the logarithm.
  double draw_glitch(Index observation) const {
    if (glitch_rate_ == 0) return 0;
    const Random random = random_.make_stream(kGlitchStream);
    if (random.uniform(2 * observation) >= glitch_rate_) return 0;
    return 30 * noise_ * std::pow(1000, random.uniform(2 * observation + 1));
  }

  int get_pixel(const SpinFrame& spin, Index sample) const {
    return base_.vec2pix(spin.get_direction(opening_, phases_[sample]));
  }
  float get_phase(Index first, Index last) const {
    return static_cast<float>(static_cast<double>(first + last) * step_ / 2);
  }
  // Subtracts the image's first value, to avoid cancellation in the variance.
  double evaluate_lobes(const SidelobeRow& lobes, float phase) const {
    return lobes(phase / kTurn - shift_) - lobes_.values[0];
  }

  Ring scan_ring(Index number) const {
    const SpinFrame spin = get_spin(number);
    const SidelobeRow lobes = get_lobes(number);
    std::vector<int> pixels(phases_.size());
    for (Index i = 0; i < std::ssize(pixels); ++i) pixels[i] = get_pixel(spin, i);
    Ring ring;
    for (Index first = 0, last = 0; first < std::ssize(pixels); first = last) {
      while (last < std::ssize(pixels) && pixels[last] == pixels[first]) ++last;
      ring.run_lengths.push_back(static_cast<std::uint8_t>(last - first));
      const double value = evaluate_lobes(lobes, get_phase(first, last));
      ring.lobe_sum += value;
      ring.lobe_squares += square(value);
    }
    return ring;
  }

  Index ring_count_, spins_per_ring_;
  double noise_, glitch_rate_;
  bool is_polarised_;
  double polariser_angle_;
  SpinAxes axes_;
  HealpixGrid grid_;
  Healpix_Base base_, sky_base_;
  rotmatrix frame_;
  SkyMap sky_;
  vec3 dipole_;
  Cube lobes_;
  Angle opening_;
  double shift_, step_;
  Random random_;
  double gain_, bandpass_;
  std::vector<double> offsets_;
  Drift drift_;
  std::vector<Jump> jumps_;
  std::vector<Ring> rings_;
  std::vector<Angle> phases_;          // of a ring's samples
  std::vector<Index> ring_starts_{0};  // each ring's first observation
  double lobe_mean_ = 0, lobe_scale_ = 0;
};

}  // namespace

Rings simulate_rings(const RingSimulation& options, Index detector, Random random,
                     const Progress& progress) {
  validate_options(options);
  const auto simulator = std::make_shared<const SimulatedDetector>(
      options, detector, random.make_stream(detector), progress);
  const Index ring_count = options.ring_count;
  const Index rings_per_batch =
      choose_items_per_batch(ring_count, kSamplesPerNside * options.nside);
  return {.source = "the simulated scan",
          .grid = simulator->grid(),
          .unit = options.sky ? options.sky->unit : "",
          .is_polarised = options.is_polarised,
          .batch_count = ceil_div(ring_count, rings_per_batch),
          .read = [=](Index index, RingBatch& batch) {
            simulator->observe_rings(index * rings_per_batch,
                                     std::min((index + 1) * rings_per_batch, ring_count), batch);
          }};
}

Cube read_sidelobes(const Input<ArrayView>& input) {
  const std::string& path = input.name;
  std::optional<FitsReader> file;
  if (!input.arrays) file.emplace(path);
  require(
      file ? file->select_image() && file->hdu().axes.size() == 2 : input.arrays->shape.size() == 2,
      "{}: is not a side-lobe image: it holds {}", path,
      file ? file->describe_contents() : "no 2-D array");
  Cube image = file ? file->read_image() : input.arrays->read_cube(path);
  const auto [low, high] = std::ranges::minmax(image.values);
  require(low < high && std::ranges::all_of(image.values, is_defined),
          "{}: the image is flat in float32, or holds values that are UNSEEN or not finite", path);
  return image;
}

}  // namespace skytape
