#include "mapmaking/tod/spin.h"

#include <ranges>

#include "base/error.h"
#include "base/parallel.h"
#include "mapmaking/tod/detector_pointing.h"

namespace skytape {
namespace {

constexpr double kSecondsPerRingWithoutSpin = 60;

// The attitude and the angular velocity in the telescope's frame, in radians per second.
struct MotionProbe {
  Quaternion attitude;
  vec3 angular_velocity;
};

// The golden ratio spreads the probes evenly over time and over the phase of any period.
std::vector<MotionProbe> probe_motion(const std::vector<const Observation*>& observations) {
  constexpr Index kProbeCount = 1024;
  const Index probes_per_observation = ceil_div(kProbeCount, std::ssize(observations));
  std::vector<std::vector<MotionProbe>> probes(observations.size());
  parallel_for(std::ssize(observations), [&](Index k) {
    const Observation& observation = *observations[k];
    const auto reader = observation.open(observation.detectors[0]);
    for (Index p = 0; p < probes_per_observation && observation.sample_count >= 2; ++p) {
      const double fraction =
          std::fmod(static_cast<double>(k * probes_per_observation + p + 1) * std::numbers::phi, 1);
      const auto sample =
          static_cast<Index>(fraction * static_cast<double>(observation.sample_count - 1));
      const Quaternion attitude = reader->read_attitude(sample);
      const Quaternion step = attitude.invert() * reader->read_attitude(sample + 1);
      if (!step.is_unit()) continue;
      probes[k].push_back({attitude, step.compute_rotation_vector() * observation.sample_rate});
    }
  });
  return probes | std::views::join | std::ranges::to<std::vector>();
}

// Precession averages out of the angular velocity, and so does a scan that goes back and forth.
std::optional<vec3> find_spin_vector(const std::vector<MotionProbe>& probes) {
  constexpr double kMinCoherence = 0.9;
  constexpr double kMaxPeriodSeconds = 6 * 3600;  // excludes the Earth's rotation
  constexpr double kMinOpeningAngle = 1 * kDegree;
  vec3 mean(0, 0, 0);
  double mean_speed = 0;
  for (const MotionProbe& probe : probes) {
    mean += probe.angular_velocity / static_cast<double>(probes.size());
    mean_speed += probe.angular_velocity.Length() / static_cast<double>(probes.size());
  }
  const bool is_spin =
      mean.Length() > std::max(kMinCoherence * mean_speed, kTurn / kMaxPeriodSeconds) &&
      std::atan2(std::hypot(mean.x, mean.y), std::abs(mean.z)) > kMinOpeningAngle;
  return is_spin ? std::optional(mean) : std::nullopt;
}

SpinTrack make_uniform_track(const Observation& observation, double period, double origin_time) {
  const double first = std::fmod((observation.start_time - origin_time) / period, 1);
  const double duration = static_cast<double>(observation.sample_count) / observation.sample_rate;
  return {observation.sample_count, {first, first + duration / period}};
}

// The phase is the boresight's azimuth about the spin axis, from the pole. A knot whose attitude is
// invalid continues at the mean rate.
SpinTrack measure_track(const Observation& observation, const vec3& spin_vector, const vec3& pole) {
  constexpr double kKnotsPerTurn = 8;
  const double turns_per_sample = spin_vector.Length() / kTurn / observation.sample_rate;
  const vec3 ahead = crossprod(spin_vector, vec3(0, 0, 1)).Norm();
  const vec3 outward = crossprod(ahead, spin_vector).Norm();
  SpinTrack track{std::max<Index>(1, std::lround(1 / (kKnotsPerTurn * turns_per_sample)))};
  const auto reader = observation.open(observation.detectors[0]);
  const Index last_sample = observation.sample_count - 1;
  double correction = 0;  // to a uniform rotation
  Index valid_count = 0;
  for (Index knot = 0; knot <= last_sample + track.step; knot += track.step) {
    const Index sample = std::min(knot, last_sample);
    if (const Quaternion attitude = reader->read_attitude(sample); attitude.is_unit()) {
      const vec3 local_pole = attitude.invert().rotate(pole);
      const double turns =
          std::atan2(-dotprod(local_pole, ahead), dotprod(local_pole, outward)) / kTurn;
      correction +=
          std::remainder(turns - turns_per_sample * static_cast<double>(sample) - correction, 1);
      if (valid_count++ == 0) {
        for (double& earlier : track.turns) earlier += correction;
      }
    }
    track.turns.push_back(turns_per_sample * static_cast<double>(knot) + correction);
  }
  const double first_turn = std::floor(std::ranges::min(track.turns));
  for (double& turns : track.turns) turns -= first_turn;
  return track;
}

}  // namespace

void SpinTrack::interpolate(Index first, std::span<std::int32_t> rings,
                            std::span<float> phases) const {
  const auto ring_offset = static_cast<std::int32_t>(first_ring);
  for (Index i = 0; i < std::ssize(rings);) {
    const Index knot = (first + i) / step;
    const double slope = (turns[knot + 1] - turns[knot]) / static_cast<double>(step);
    const double origin = turns[knot];
    const Index knot_index = knot * step - first;
    for (const Index end = std::min(knot_index + step, std::ssize(rings)); i < end; ++i) {
      const double position = origin + slope * static_cast<double>(i - knot_index);
      const auto ring = static_cast<std::int32_t>(position);
      rings[i] = ring_offset + ring;
      phases[i] = static_cast<float>(kTurn * (position - ring));
    }
  }
}

Spin derive_spin(const std::vector<const Observation*>& observations,
                 std::optional<double> period_seconds) {
  constexpr double kMinPoleDistance = 10 * kDegree;
  const Observation& first = *observations.front();
  require(!period_seconds || *period_seconds * first.sample_rate >= 2,
          "`spin_period_seconds` must be at least two samples, {:.4g} s, not {}",
          2 / first.sample_rate, period_seconds.value_or(0));
  const auto probes = period_seconds ? std::vector<MotionProbe>() : probe_motion(observations);
  const std::optional<vec3> spin_vector = find_spin_vector(probes);
  const vec3 pole = make_frame_quaternion("E", first.frame).rotate({0, 0, 1});
  // The azimuth from the pole is undefined for a spin axis that passes through it.
  const bool follows_pole =
      spin_vector && std::ranges::all_of(probes, [&](const MotionProbe& probe) {
        return crossprod(probe.attitude.rotate(spin_vector->Norm()), pole).Length() >
               kMinPoleDistance;
      });
  Spin spin{spin_vector ? kTurn / spin_vector->Length() : period_seconds,
            std::vector<SpinTrack>(observations.size())};
  parallel_for(std::ssize(observations), [&](Index k) {
    const Observation& observation = *observations[k];
    spin.tracks[k] =
        follows_pole ? measure_track(observation, *spin_vector, pole)
                     : make_uniform_track(
                           observation, spin.period_seconds.value_or(kSecondsPerRingWithoutSpin),
                           spin.period_seconds ? first.start_time : observation.start_time);
  });
  double ring_count = 0;
  for (SpinTrack& track : spin.tracks) {
    track.first_ring = static_cast<Index>(ring_count);
    ring_count += std::floor(std::ranges::max(track.turns)) + 1;
    require(ring_count < 1e9, "{}: spans more than 10^9 rings; check its sample rate",
            first.source);
  }
  return spin;
}

}  // namespace skytape
