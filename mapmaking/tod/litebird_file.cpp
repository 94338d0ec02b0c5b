#include "mapmaking/tod/litebird_file.h"

#include <chrono>
#include <numeric>
#include <ranges>

#include "base/error.h"
#include "base/text.h"
#include "io/hdf5/hdf5_array_file.h"
#include "io/json.h"
#include "io/signal_unit.h"

namespace skytape {
namespace {

// Seconds, from a number of seconds, or else since MJD 0 from an MJD or an ISO date. A long double
// keeps the nanoseconds of a date.
long double read_start_time(const Hdf5Reader& file, const std::string& object) {
  using namespace std::chrono;
  constexpr long double kDay = 86400;
  auto attributes = file.read_attributes(object);
  const std::string& text = attributes["start_time"];
  if (const auto number = parse_number<long double>(text); number && std::isfinite(*number)) {
    return attributes["mjd_time"] == "1" ? *number * kDay : *number;
  }
  std::vector<double> parts;
  for (const auto token : split(text, "-T :")) {
    parts.push_back(parse_number<double>(token).value_or(NAN));
  }
  require(
      parts.size() == 6 && std::ranges::all_of(parts, [](double x) { return x >= 0 && x < 1e4; }),
      "{}: {} has the start_time '{}'; expected a number or an ISO date", file.path(), object,
      text);
  const sys_days date =
      year(static_cast<int>(parts[0])) / static_cast<int>(parts[1]) / static_cast<int>(parts[2]);
  return kDay * (date - sys_days(1858y / November / 17)).count() + 3600 * parts[3] + 60 * parts[4] +
         parts[5];
}

// Quaternions at a rate of their own, or a single constant one.
struct QuaternionSeries {
  Hdf5Reader::Dataset dataset;
  double delay = 0;                     // seconds from its start to the observation's
  double first_position = 0, step = 0;  // of the observation's samples, in rows

  QuaternionSeries(const Hdf5Reader& file, const std::string& name, long double start_time,
                   const Observation& observation) {
    require(file.find_dataset(name) != nullptr,
            "{}: has no pointing: {} is missing; call prepare_pointings before write_observations",
            file.path(), name);
    dataset = file.get_array(name, {Hdf5Reader::kAnySize, 4});
    if (is_constant()) return;
    const double rate = file.read_number_attribute(name, "sampling_rate_hz");
    delay = static_cast<double>(start_time - read_start_time(file, name));
    first_position = delay * rate;
    step = rate / observation.sample_rate;
    constexpr double kTolerance = 1e-3;  // an ISO date is rounded to milliseconds
    const double last_position = get_position(observation.sample_count - 1);
    require(step > 0 && delay >= -kTolerance && dataset.shape[0] >= 2 &&
                last_position <= static_cast<double>(dataset.shape[0] - 1) + kTolerance * rate,
            "{}: has no pointing for some samples: {} has {} rows, but rows {:.6g} to {:.6g} are "
            "needed",
            file.path(), name, dataset.shape[0], first_position, last_position);
  }

  bool is_constant() const { return dataset.shape[0] == 1; }
  double get_position(Index sample) const {
    return first_position + step * static_cast<double>(sample);
  }
  Index get_row(Index sample) const {
    return std::clamp<Index>(static_cast<Index>(get_position(sample)), 0, dataset.shape[0] - 2);
  }

  // Spherical linear interpolation, which between two rows is a constant rotation per sample.
  void interpolate(Hdf5ArrayFile& file, Index first, std::span<Quaternion> output) const {
    const Index count = std::ssize(output);
    const Index first_row = is_constant() ? 0 : get_row(first);
    std::vector<Quaternion> rows(is_constant() ? 1 : get_row(first + count - 1) + 2 - first_row);
    file.read(dataset, 4 * first_row, view_components(rows));
    if (is_constant()) return static_cast<void>(std::ranges::fill(output, rows[0]));
    for (Index i = 0; i < count;) {
      const Index row = get_row(first + i);
      const Quaternion& left = rows[row - first_row];
      const vec3 rotation = (left.invert() * rows[row - first_row + 1]).compute_rotation_vector();
      const double angle = rotation.Length();
      const vec3 axis = angle > 0 ? rotation / angle : rotation;
      const Quaternion increment = Quaternion::from_rotation(axis, angle * step);
      const double fraction = get_position(first + i) - static_cast<double>(row);
      Quaternion current = left * Quaternion::from_rotation(axis, angle * fraction);
      for (; i < count && get_row(first + i) == row; ++i) {
        output[i] = current;
        current = current * increment;
      }
    }
  }
};

// Run-length coded flags. There are no runs if the file has no such dataset.
struct FlagRuns {
  std::vector<double> ends, values;

  FlagRuns(const Hdf5Reader& file, const std::string& name, Index sample_count) {
    if (file.find_dataset(name) == nullptr) return;
    const auto table = file.read_numbers(file.get_array(name, {2, Hdf5Reader::kAnySize}));
    const auto lengths = std::span(table).first(table.size() / 2);
    std::partial_sum(lengths.begin(), lengths.end(), std::back_inserter(ends));
    values.assign(table.begin() + std::ssize(lengths), table.end());
    const double total = ends.empty() ? 0 : ends.back();
    require(total == static_cast<double>(sample_count) && std::ranges::min(lengths) >= 0,
            "{}: the flag runs of {} add up to {} samples, not {}; litebird_sim clips run lengths "
            "to the flags' type, so write the flags as uint32",
            file.path(), name, total, sample_count);
  }

  void add_flags(Index first, std::span<std::uint8_t> is_flagged) const {
    Index run = std::ranges::upper_bound(ends, static_cast<double>(first)) - ends.begin();
    for (Index i = 0; run < std::ssize(ends) && i < std::ssize(is_flagged); ++run) {
      const Index end = std::min(static_cast<Index>(ends[run]) - first, std::ssize(is_flagged));
      if (values[run] != 0) std::ranges::fill(is_flagged.subspan(i, end - i), 1);
      i = end;
    }
  }
};

struct LitebirdLayout {
  std::string path;
  QuaternionSeries boresight;
  FlagRuns global_flags;
  std::vector<Hdf5Reader::Dataset> signals;
  std::vector<QuaternionSeries> offsets;  // of each detector
  std::vector<FlagRuns> flags;
  double first_hwp_angle = 0, hwp_step = 0;
};

class LitebirdSampleReader final : public SampleReader {
 public:
  LitebirdSampleReader(const LitebirdLayout& layout, Index row)
      : layout_(layout), file_(layout.path), row_(row) {}

  void read(Index first, SampleBlock& block) override {
    layout_.boresight.interpolate(file_, first, block.boresight);
    if (const QuaternionSeries& series = layout_.offsets[row_]; !series.is_constant()) {
      std::vector<Quaternion> offsets(block.boresight.size());
      series.interpolate(file_, first, offsets);
      std::ranges::transform(block.boresight, offsets, block.boresight.begin(), std::multiplies());
    }
    for (Index i = 0; i < std::ssize(block.hwp_angle); ++i) {
      block.hwp_angle[i] =
          layout_.first_hwp_angle + layout_.hwp_step * static_cast<double>(first + i);
    }
    const Index element = row_ * layout_.signals[0].shape[1] + first;
    file_.read(layout_.signals[0], element, block.signal);
    for (const Hdf5Reader::Dataset& component : layout_.signals | std::views::drop(1)) {
      std::vector<double> values(block.signal.size());
      file_.read(component, element, values);
      std::ranges::transform(block.signal, values, block.signal.begin(), std::plus());
    }
    std::ranges::fill(block.is_flagged, 0);
    layout_.global_flags.add_flags(first, block.is_flagged);
    layout_.flags[row_].add_flags(first, block.is_flagged);
  }

  Quaternion read_attitude(Index sample) override {
    Quaternion attitude;
    layout_.boresight.interpolate(file_, sample, {&attitude, 1});
    return attitude;
  }

 private:
  const LitebirdLayout& layout_;
  Hdf5ArrayFile file_;
  Index row_;
};

TodDetector parse_litebird_detector(const std::string& json, const Observation& observation) {
  const std::string source = observation.source + ": the attribute detectors";
  const std::map<std::string, std::string> members(std::from_range,
                                                   parse_json_members(json, source));
  require(members.contains("name"), "{} has a detector without a name", source);
  const auto get_number = [&](const std::string& key, double default_value) {
    if (!members.contains(key)) return default_value;
    const auto number = parse_number<double>(members.at(key));
    require(number.has_value(), "{} has the {} '{}'; expected a number", source, key,
            members.at(key));
    return number.value_or(0);
  };
  // A half-wave plate mirrors the detector's angle.
  const double angle = (observation.has_hwp ? -1 : 1) * get_number("pol_angle_rad", 0) - kTurn / 4;
  TodDetector detector{.name = members.at("name"),
                       .offset = Quaternion::from_angles(0, 0, angle),
                       .efficiency = get_number("pol_efficiency", 1)};
  const double net =
      1e-6 * get_number("net_ukrts", 0) / parse_kelvin_scale(observation.unit).value_or(1);
  if (net == 0) return detector;
  detector.weight = 1 / (square(net) * observation.sample_rate);
  detector.noise = NoiseParameters{.net = net,
                                   .knee = 1e-3 * get_number("fknee_mhz", 0),
                                   .min_frequency = get_number("fmin_hz", 0),
                                   .slope = get_number("alpha", 1)}
                       .tabulate(observation.sample_rate, observation.source);
  return detector;
}

// Returns whether there is a half-wave plate. Its angle counts from the start of the simulation,
// which is that of the boresight's quaternions.
bool read_litebird_hwp(const Hdf5Reader& file, double sample_rate, LitebirdLayout& layout) {
  const std::string name = "pointing_provider_hwp";
  auto attributes = file.read_attributes(name);
  if (attributes.empty()) return false;
  require(attributes["class_name"] == "IdealHWP",
          "{}: has a half-wave plate of class '{}', but only IdealHWP is supported", file.path(),
          attributes["class_name"]);
  const double speed = file.read_number_attribute(name, "ang_speed_radpsec");
  layout.first_hwp_angle = wrap_phase(file.read_number_attribute(name, "start_angle_rad") +
                                      speed * layout.boresight.delay);
  layout.hwp_step = speed / sample_rate;
  return true;
}

}  // namespace

bool is_litebird_file(const Hdf5Reader& file) {
  const auto attributes = file.read_attributes("/");
  return attributes.contains("det_idx") || attributes.contains("mpi_rank");
}

Observation open_litebird_file(const Hdf5Reader& file, std::vector<std::string> components) {
  const std::string& path = file.path();
  if (components.empty()) components = {"tod"};
  const std::string& name = components[0];
  const std::vector<Index> shape =
      file.get_array(name, {Hdf5Reader::kAnySize, Hdf5Reader::kAnySize}).shape;
  auto attributes = file.read_attributes(name);
  const long double start_time = read_start_time(file, name);
  Observation observation{
      .source = path,
      .frame = "E",
      .unit = attributes["units"] == "None" ? "" : to_ascii_unit(attributes["units"], path),
      .start_time = static_cast<double>(start_time),
      .sample_rate = file.read_number_attribute(name, "sampling_rate_hz"),
      .sample_count = shape[1]};
  const auto layout = std::make_shared<LitebirdLayout>(
      path, QuaternionSeries(file, "pointing_provider_rot_quaternion", start_time, observation),
      FlagRuns(file, "global_flags", shape[1]));
  for (const std::string& component : components) {
    layout->signals.push_back(file.get_array(component, shape));
    require_same_unit(file.read_attributes(component)["units"], path + ":" + component,
                      attributes["units"], name);
  }
  observation.has_hwp = read_litebird_hwp(file, observation.sample_rate, *layout);

  const JsonMembers detectors =
      parse_json_members(attributes["detectors"], path + ": the attribute detectors");
  require(std::ssize(detectors) == shape[0], "{}: {} has {} rows, but lists {} detectors", path,
          name, shape[0], detectors.size());
  for (Index row = 0; row < shape[0]; ++row) {
    TodDetector detector = parse_litebird_detector(detectors[row].second, observation);
    detector.row = row;
    const QuaternionSeries& offset = layout->offsets.emplace_back(
        file, fmt::format("rot_quaternion_{:04}", row), start_time, observation);
    if (offset.is_constant()) {
      const std::vector<double> q = file.read_numbers(offset.dataset);
      detector.offset = Quaternion{q[0], q[1], q[2], q[3]} * detector.offset;
    }
    layout->flags.emplace_back(file, fmt::format("flags_{:04}", row), shape[1]);
    observation.detectors.push_back(std::move(detector));
  }
  observation.open = [layout](const TodDetector& detector) {
    return std::make_unique<LitebirdSampleReader>(*layout, detector.row);
  };
  return observation;
}

}  // namespace skytape
