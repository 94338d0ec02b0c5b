#include "mapmaking/tod/timestream_arrays.h"

#include <pointing.h>

#include <limits>

#include "base/error.h"
#include "io/angle_unit.h"
#include "mapmaking/tod/observation.h"
#include "sky/frames.h"

namespace skytape {
namespace {

class TimestreamReader final : public SampleReader {
 public:
  TimestreamReader(const TimestreamArrays& arrays, const std::string& source, Index start,
                   Index end)
      : arrays_(arrays), source_(source), start_(start), end_(end) {}

  void read(Index first, SampleBlock& block) override {
    constexpr double kRoundingError = 1e-6;  // float32 π lies above π
    const Index count = std::ssize(block.signal);
    const auto theta = read_angles(arrays_.theta, "theta", first, count);
    const auto phi = read_angles(arrays_.phi, "phi", first, count);
    const auto psi = read_angles(arrays_.psi, "psi", first, count);
    std::vector<double> flags(count);
    if (!arrays_.flags.is_absent()) arrays_.flags.read(start_ + first, std::span(flags));
    arrays_.signal.read(start_ + first, std::span(block.signal));
    for (Index i = 0; i < count; ++i) {
      block.is_flagged[i] = flags[i] != 0 ? 1 : 0;
      const bool is_out_of_range =
          theta[i] < -kRoundingError || theta[i] > kTurn / 2 + kRoundingError;
      require(flags[i] != 0 || !is_out_of_range,
              "{}: sample {} has theta {}, but a colatitude from 0 to π is expected", source_,
              start_ + first + i, theta[i]);
      // At a pole, an attitude does not separate phi from psi.
      block.boresight[i] =
          Quaternion::from_angles(std::clamp(theta[i], 1e-12, kTurn / 2 - 1e-12), phi[i], psi[i]);
    }
  }

  // A half-wave plate rotates `psi`, so the attitude follows the direction of the scan instead.
  Quaternion read_attitude(Index sample) override {
    const Index next = std::min(sample + 1, end_ - start_ - 1);
    const Index previous = std::max<Index>(sample - 1, 0);
    const pointing centre = read_pointing(sample);
    const vec3 motion = read_pointing(next).to_vec3() - read_pointing(previous).to_vec3();
    return Quaternion::from_angles(centre.theta, centre.phi,
                                   compute_position_angle(centre.to_vec3(), motion));
  }

 private:
  std::vector<double> read_angles(const ArrayView& view, const char* name, Index first,
                                  Index count) const {
    std::vector<double> angles(count);
    if (view.is_absent()) return angles;
    view.read(start_ + first, std::span(angles));
    const double scale = parse_radians_or_degrees(view.unit, source_, name);
    for (double& angle : angles) angle *= scale;
    return angles;
  }

  pointing read_pointing(Index sample) const {
    return {read_angles(arrays_.theta, "theta", sample, 1)[0],
            read_angles(arrays_.phi, "phi", sample, 1)[0]};
  }

  const TimestreamArrays& arrays_;
  const std::string& source_;
  Index start_, end_;
};

// The median of the first intervals between samples.
double estimate_sample_interval(const ArrayView& time) {
  std::vector<double> times(std::min<Index>(time.size(), 1024));
  time.read(0, std::span(times));
  std::vector<double> intervals;
  for (std::size_t i = 1; i < times.size(); ++i) {
    if (times[i] > times[i - 1]) intervals.push_back(times[i] - times[i - 1]);
  }
  std::ranges::sort(intervals);
  return intervals.empty() ? 0 : intervals[intervals.size() / 2];
}

// The first sample of each run between gaps, and then the sample count.
std::vector<Index> find_run_boundaries(const ArrayView& time, const std::string& source) {
  constexpr Index kChunkSize = 1 << 16;
  const double interval = estimate_sample_interval(time);
  std::vector<Index> boundaries;
  std::vector<double> times;
  double previous = -std::numeric_limits<double>::infinity();
  for (Index first = 0; first < time.size(); first += kChunkSize) {
    times.resize(std::min(kChunkSize, time.size() - first));
    time.read(first, std::span(times));
    for (Index sample = first; const double current : times) {
      require(
          std::isfinite(current) && current - previous > interval / 2,
          "{}: sample {} has the time {} after {}, but ascending, evenly spaced times are expected",
          source, sample, current, previous);
      if (current - previous > 1.5 * interval) boundaries.push_back(sample);
      previous = current;
      ++sample;
    }
  }
  boundaries.push_back(time.size());
  return boundaries;
}

}  // namespace

std::vector<Observation> open_timestream(const TimestreamArrays& arrays,
                                         const std::string& source) {
  for (const auto& [view, name] : {std::pair{&arrays.time, "time"},
                                   {&arrays.theta, "theta"},
                                   {&arrays.phi, "phi"},
                                   {&arrays.signal, "signal"},
                                   {&arrays.psi, "psi"},
                                   {&arrays.flags, "flags"}}) {
    if (view->is_absent() && (view == &arrays.psi || view == &arrays.flags)) continue;
    require(view->shape.size() == 1 && view->size() == arrays.time.size(),
            "{}: {} has the shape ({}), but one detector's {} samples are expected", source, name,
            join(view->shape, ", "), arrays.time.size());
  }
  require(arrays.time.unit.empty() || arrays.time.unit == "s",
          "{}: time has the unit '{}'; expected s", source, arrays.time.unit);
  const std::vector<Index> boundaries = find_run_boundaries(arrays.time, source);
  const auto read_time = [&](Index sample) {
    double time = 0;
    arrays.time.read(sample, std::span(&time, 1));
    return time;
  };
  // The longest run gives the most accurate rate.
  Index longest_start = 0;
  Index longest_count = 0;
  for (std::size_t k = 1; k < boundaries.size(); ++k) {
    if (boundaries[k] - boundaries[k - 1] <= longest_count) continue;
    longest_start = boundaries[k - 1];
    longest_count = boundaries[k] - longest_start;
  }
  require(longest_count >= 2, "{}: has {} samples, but at least 2 are needed", source,
          arrays.time.size());
  const double sample_rate = compute_sample_rate(
      read_time(longest_start), read_time(longest_start + longest_count - 1), longest_count);

  const auto shared =
      std::make_shared<const std::pair<TimestreamArrays, std::string>>(arrays, source);
  std::vector<Observation> observations;
  for (std::size_t k = 1; k < boundaries.size(); ++k) {
    const Index start = boundaries[k - 1];
    const Index end = boundaries[k];
    observations.push_back({.source = source,
                            .frame = parse_frame(arrays.frame, source),
                            .unit = arrays.signal.unit,
                            .start_time = read_time(start),
                            .sample_rate = sample_rate,
                            .sample_count = end - start,
                            .is_polarised = !arrays.psi.is_absent(),
                            .detectors = {{.name = source,
                                           .efficiency = arrays.polarisation_efficiency,
                                           .weight = arrays.weight}},
                            .open = [shared, start, end](const TodDetector& /*detector*/) {
                              return std::make_unique<TimestreamReader>(shared->first,
                                                                        shared->second, start, end);
                            }});
  }
  return observations;
}

}  // namespace skytape
