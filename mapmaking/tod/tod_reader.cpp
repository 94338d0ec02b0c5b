#include "mapmaking/tod/tod_reader.h"

#include <filesystem>
#include <map>
#include <ranges>

#include "base/error.h"
#include "base/parallel.h"
#include "io/file_format.h"
#include "io/signal_unit.h"
#include "mapmaking/tod/detector_pointing.h"
#include "mapmaking/tod/litebird_file.h"
#include "mapmaking/tod/sample_converter.h"
#include "mapmaking/tod/toast_file.h"

namespace skytape {
namespace {

std::optional<Observation> open_tod_file(const std::string& path, const TodOptions& options) {
  throw_if_cancelled();
  const Hdf5Reader file(path);
  if (is_toast_file(file)) return open_toast_file(file, options.components);
  if (is_litebird_file(file)) return open_litebird_file(file, options.components);
  return std::nullopt;
}

// A directory's other HDF5 files, such as maps, are skipped.
std::vector<Observation> open_observations(const TodInput& input, const TodOptions& options) {
  if (input.arrays) {
    require(options.components.empty(), "{}: `components` applies only to files", input.name);
    return open_timestream(*input.arrays, input.name);
  }
  const bool is_directory = std::filesystem::is_directory(input.name);
  std::vector<Observation> observations;
  for (const std::string& path :
       is_directory ? list_hdf5_files(input.name) : std::vector{input.name}) {
    if (auto observation = open_tod_file(path, options)) {
      observations.push_back(std::move(*observation));
    }
  }
  require(!observations.empty(), "{}: is {} no observation of TOAST or litebird_sim", input.name,
          is_directory ? "a directory with" : "an HDF5 file, but");
  return observations;
}

void check_observation(const Observation& observation, const Observation& first) {
  const std::string& source = observation.source;
  require(observation.sample_rate > 0 &&
              std::isfinite(observation.sample_rate + observation.start_time),
          "{}: has the sample rate {} Hz from the time {}; expected finite, ascending times",
          source, observation.sample_rate, observation.start_time);
  require(std::abs(observation.sample_rate / first.sample_rate - 1) < 1e-3,
          "{} is sampled at {} Hz, but {} at {} Hz; map them separately", source,
          observation.sample_rate, first.source, first.sample_rate);
  require(observation.frame == first.frame, "{} has the frame '{}', but {} has '{}'", source,
          observation.frame, first.source, first.frame);
  require(observation.is_polarised == first.is_polarised,
          "only one of {} and {} has polarisation angles", source, first.source);
  require_same_unit(observation.unit, source, first.unit, first.source);
  for (const TodDetector& detector : observation.detectors) {
    const std::string name =
        detector.name == source ? source : source + ": detector " + detector.name;
    require(detector.offset.is_unit(), "{} has no pointing: its quaternion's norm is not 1", name);
    require(detector.weight >= 0 && std::isfinite(detector.weight),
            "{} has the weight {}; expected a finite, non-negative number", name, detector.weight);
    require_polarisation_efficiency(detector.efficiency, name);
  }
}

// The observations, and each detector's ranges in time order, which point into the other members.
struct Timeline {
  std::vector<Observation> observations;
  Spin spin;
  std::vector<Index> observation_starts;
  Index sample_count = 0;
  std::vector<std::vector<SampleRange>> detectors;

  Timeline(std::vector<Observation> opened, std::optional<double> spin_period_seconds)
      : observations(std::move(opened)) {
    const auto get_interval = [](const Observation& x) {
      return std::pair(x.start_time, x.sample_count);
    };
    std::ranges::stable_sort(observations, {}, get_interval);
    // Files that divide the detectors of one interval share its rings and sample indices.
    std::vector<const Observation*> intervals;
    std::vector<Index> interval_indices;
    for (const Observation& observation : observations) {
      if (intervals.empty() || get_interval(*intervals.back()) != get_interval(observation)) {
        intervals.push_back(&observation);
        observation_starts.push_back(sample_count);
        sample_count += observation.sample_count;
      }
      interval_indices.push_back(std::ssize(intervals) - 1);
    }
    spin = derive_spin(intervals, spin_period_seconds);
    std::map<std::string, Index> index_by_name;
    for (const auto& [observation, interval] : std::views::zip(observations, interval_indices)) {
      for (const TodDetector& detector : observation.detectors) {
        const auto [entry, is_new] =
            index_by_name.try_emplace(detector.name, std::ssize(detectors));
        if (is_new) detectors.emplace_back();
        std::vector<SampleRange>& ranges = detectors[entry->second];
        if (!is_new) require_no_overlap(*ranges.back().observation, observation, detector.name);
        ranges.push_back({&observation, &detector, &spin.tracks[interval], 0,
                          observation.sample_count, observation_starts[interval]});
      }
    }
  }

  // TOAST's consecutive observations may share the sample at their boundary.
  static void require_no_overlap(const Observation& earlier, const Observation& later,
                                 const std::string& name) {
    require((later.start_time - earlier.start_time) * earlier.sample_rate >
                static_cast<double>(earlier.sample_count) - 1.5,
            "{} and {} both hold the detector {} at the time {} s", earlier.source, later.source,
            name, later.start_time);
  }
};

// Fits segments of up to a turn, spread evenly over the detectors and the time stream.
std::optional<DipoleAmplitude> measure_dipole(const Timeline& timeline, double kelvin_scale) {
  constexpr Index kSegmentCount = 96;
  constexpr int kNside = 32;
  const Observation& first = timeline.observations.front();
  const double samples_per_turn = timeline.spin.period_seconds.value_or(0) * first.sample_rate;
  const auto length = static_cast<Index>(std::clamp(samples_per_turn, 1024.0, 4096.0));
  const SampleConverter converter{{kNside, RING, SET_NSIDE}};
  const Index detector_count = std::ssize(timeline.detectors);
  // Segments must not repeat samples, as their scatter gives the error.
  const Index segment_count =
      std::min(kSegmentCount, timeline.sample_count / length * detector_count);
  std::vector<DipoleSegment> segments(segment_count);
  parallel_for(segment_count, [&](Index k) {
    const std::vector<SampleRange>& ranges = timeline.detectors[k % detector_count];
    const Index position = timeline.sample_count * k / segment_count;
    SampleRange range = *std::prev(std::ranges::upper_bound(
        ranges.begin() + 1, ranges.end(), position, {}, &SampleRange::stream_offset));
    const Index available = range.count;
    range.count = std::min(length, available);
    range.first = std::clamp<Index>(position - range.stream_offset, 0, available - range.count);
    converter.convert({&range, 1}, segments[k].samples);
    segments[k].velocity =
        range.observation->open(*range.detector)->read_velocity(range.first + range.count / 2);
  });
  return fit_dipole_amplitude(OrbitalDipole(first.frame, kelvin_scale), kNside, segments);
}

std::optional<OrbitalDipole> choose_dipole(const Timeline& timeline, DipoleMode mode,
                                           const std::string& frame, Record& details) {
  const Observation& first = timeline.observations.front();
  const auto without_velocity =
      std::ranges::find(timeline.observations, false, &Observation::has_velocity);
  const bool has_velocity = without_velocity == timeline.observations.end();
  const std::optional<double> kelvin_scale = parse_kelvin_scale(first.unit);
  if (mode == DipoleMode::kSubtract) {
    if (!has_velocity) {
      reject("{}: has no velocity, which `orbital_dipole` subtract needs",
             without_velocity->source);
    }
    require(kelvin_scale.has_value(),
            "{}: is in '{}', but `orbital_dipole` subtract needs a CMB temperature", first.source,
            first.unit);
  }
  if (!has_velocity || !kelvin_scale) return std::nullopt;
  const auto amplitude =
      mode == DipoleMode::kAuto ? measure_dipole(timeline, *kelvin_scale) : std::nullopt;
  if (amplitude) {
    details.emplace_back("orbital_dipole_amplitude", amplitude->value);
    details.emplace_back("orbital_dipole_error", amplitude->error);
  }
  const bool is_subtracted =
      mode == DipoleMode::kSubtract || (amplitude && amplitude->is_detected());
  details.emplace_back("orbital_dipole_subtracted", is_subtracted);
  return is_subtracted ? std::optional(OrbitalDipole(frame, *kelvin_scale)) : std::nullopt;
}

// Divides long ranges and joins short ones.
std::vector<std::vector<SampleRange>> divide_into_batches(const std::vector<SampleRange>& ranges,
                                                          Index batch_size) {
  std::vector<std::vector<SampleRange>> batches;
  Index filled_count = batch_size;
  for (const SampleRange& range : ranges) {
    const Index part_count = ceil_div(range.count, batch_size);
    for (Index k = 0; k < part_count; ++k) {
      SampleRange part = range;
      part.first = range.count * k / part_count;
      part.count = range.count * (k + 1) / part_count - part.first;
      if (filled_count + part.count > batch_size) {
        batches.emplace_back();
        filled_count = 0;
      }
      batches.back().push_back(part);
      filled_count += part.count;
    }
  }
  return batches;
}

}  // namespace

bool is_tod_path(const std::string& path) try {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored) || detect_format(path) == FileFormat::kHdf5;
} catch (const InputError&) {
  return false;  // the ring reader reports the cause
}

std::vector<std::string> list_hdf5_files(const std::string& directory) try {
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(directory)) {
    const std::filesystem::path& path = entry.path();
    const bool is_hidden = path.filename().string().starts_with('.');
    if (!is_hidden && (path.extension() == ".h5" || path.extension() == ".hdf5")) {
      paths.push_back(path);
    }
  }
  std::ranges::sort(paths);
  return paths;
} catch (const std::filesystem::filesystem_error& error) {
  reject("{}: cannot be listed: {}", directory, error.code().message());
}

OpenedDetectors read_tod(const std::vector<TodInput>& inputs, const TodOptions& options) {
  constexpr Index kMaxBatchSize = 1 << 17;
  std::vector<Observation> observations;
  for (const TodInput& input : inputs) {
    observations.append_range(open_observations(input, options) | std::views::as_rvalue);
  }
  const std::string& source = inputs.front().name;
  require(options.nside.has_value(), "{}: is time-ordered data, which needs `nside`", source);
  require_nside(static_cast<double>(options.nside.value_or(0)), "`nside`");
  for (const Observation& observation : observations) {
    check_observation(observation, observations.front());
  }
  for (Observation& observation : observations) {
    std::erase_if(observation.detectors,
                  [](const TodDetector& detector) { return detector.weight == 0; });
  }
  std::erase_if(observations,
                [](const Observation& x) { return x.detectors.empty() || x.sample_count == 0; });
  require(!observations.empty(),
          "{}: has no sample of an unflagged detector with a positive weight", source);
  const auto timeline =
      std::make_shared<const Timeline>(std::move(observations), options.spin_period_seconds);

  const Observation& first = timeline->observations.front();
  require(!options.frame || !first.frame.empty(), "{}: states no frame, which `coordsys` needs",
          source);
  const HealpixGrid grid{options.nside.value_or(0),
                         options.frame ? kFrames.get_name(*options.frame) : first.frame};
  OpenedDetectors opened{.details = {{"detectors", std::ssize(timeline->detectors)},
                                     {"sample_rate_hz", first.sample_rate},
                                     {"has_spin", timeline->spin.period_seconds.has_value()}}};
  if (const auto period = timeline->spin.period_seconds) {
    opened.details.emplace_back("spin_period_seconds", *period);
  }
  const SampleConverter converter{
      {static_cast<int>(grid.nside), RING, SET_NSIDE},
      make_frame_quaternion(first.frame, grid.frame),
      choose_dipole(*timeline, options.orbital_dipole.value_or(DipoleMode::kAuto), grid.frame,
                    opened.details)};
  const Index batch_size =
      std::min(kMaxBatchSize,
               choose_items_per_batch(timeline->sample_count * std::ssize(timeline->detectors)));
  for (const std::vector<SampleRange>& ranges : timeline->detectors) {
    const TodDetector& detector = *ranges.front().detector;
    const auto batches = std::make_shared<const std::vector<std::vector<SampleRange>>>(
        divide_into_batches(ranges, batch_size));
    opened.detectors.push_back(
        {.source = inputs.front().arrays ? detector.name : source + ":" + detector.name,
         .grid = grid,
         .unit = first.unit,
         .is_polarised = first.is_polarised,
         .polarisation_efficiency = detector.efficiency,
         .has_spin = timeline->spin.period_seconds.has_value(),
         .sample_rate = first.sample_rate,
         .sample_count = timeline->sample_count,
         .observation_starts = timeline->observation_starts,
         .noise = detector.noise,
         .batch_count = std::ssize(*batches),
         .read = [timeline, batches, converter](Index index, RingBatch& batch) {
           converter.convert((*batches)[index], batch);
         }});
  }
  return opened;
}

}  // namespace skytape
