#include "mapmaking/tod/toast_file.h"

#include <ranges>

#include "base/error.h"
#include "base/text.h"
#include "io/flac_stream.h"
#include "io/hdf5/hdf5_array_file.h"
#include "io/json.h"
#include "io/signal_unit.h"

namespace skytape {
namespace {

using Hdf5Dataset = Hdf5Reader::Dataset;

// The flag bits that TOAST's map-maker cuts by default.
constexpr int kToastSharedMask = 15;
constexpr int kToastDetectorMask = 7;
constexpr int kToastInvalidMask = 1;

bool has_flag_bits(double flags, int mask) {
  return !(std::abs(flags) < 1e18) || (static_cast<Index>(flags) & mask) != 0;
}

// A field of `detdata`: a matrix with a row for each detector, or their FLAC streams.
struct ToastField {
  Hdf5Dataset dataset;
  std::vector<double> stream_starts, stream_bytes;  // empty if uncompressed
  std::vector<double> offsets, gains;               // empty for integers
};

bool has_toast_field(const Hdf5Reader& file, const std::string& name) {
  return file.find_dataset(name) != nullptr || file.find_dataset(name + "/compressed") != nullptr;
}

ToastField open_toast_field(const Hdf5Reader& file, const std::string& name, Index detector_count,
                            Index sample_count) {
  if (file.find_dataset(name + "/compressed") == nullptr) {
    return {file.get_array(name, {detector_count, sample_count})};
  }
  auto attributes = file.read_attributes(name);
  require(attributes["flacarray_format_version"] == "1",
          "{}: {} has flacarray_format_version '{}', but only 1 is supported", file.path(), name,
          attributes["flacarray_format_version"]);
  const double stream_size = file.read_number_attribute(name + "/stream_starts", "stream_size");
  require(stream_size == static_cast<double>(sample_count),
          "{}: {} has streams of {} values, but there are {} samples", file.path(), name,
          stream_size, sample_count);
  const auto read_list = [&](const char* leaf) {
    return file.read_numbers(file.get_array(name + "/" + leaf, {detector_count}));
  };
  ToastField field{file.get_array(name + "/compressed", {Hdf5Reader::kAnySize}),
                   read_list("stream_starts"), read_list("stream_bytes")};
  for (const auto [start, size] : std::views::zip(field.stream_starts, field.stream_bytes)) {
    require(field.dataset.element_bytes == 1 && start >= 0 && size >= 0 &&
                start + size <= static_cast<double>(field.dataset.shape[0]),
            "{}: {} has a stream of {} bytes at {}, outside its compressed data", file.path(), name,
            size, start);
  }
  if (attributes["dtype"] == "d" || attributes["dtype"] == "f" ||
      file.find_dataset(name + "/stream_gains") != nullptr) {
    field.offsets = read_list("stream_offsets");
    field.gains = read_list("stream_gains");
  }
  return field;
}

class ToastRowReader {
 public:
  ToastRowReader(Hdf5ArrayFile& file, const std::string& path, const ToastField& field,
                 const TodDetector& detector)
      : file_(file), field_(field), row_(detector.row) {
    if (field.stream_starts.empty()) return;
    const auto start = static_cast<Index>(field.stream_starts[row_]);
    stream_.emplace(
        [&file, &field, start](Index offset, std::span<char> bytes) {
          file.read_bytes(field.dataset, start + offset, bytes);
        },
        static_cast<Index>(field.stream_bytes[row_]),
        fmt::format("{}: {} of {}", path, field.dataset.name, detector.name));
  }

  void read(Index first, std::span<double> values) {
    if (!stream_) return file_.read(field_.dataset, row_ * field_.dataset.shape[1] + first, values);
    stream_->read(first, values);
    if (field_.gains.empty()) return;
    const double offset = field_.offsets[row_];
    const double quantum = 1 / field_.gains[row_];
    for (double& value : values) value = offset + quantum * value;
  }

 private:
  Hdf5ArrayFile& file_;
  const ToastField& field_;
  Index row_;
  std::optional<FlacStream> stream_;
};

struct ToastLayout {
  std::string path;
  Hdf5Dataset boresight;
  std::optional<Hdf5Dataset> hwp_angle, shared_flags, velocity;
  std::vector<ToastField> signals;
  std::optional<ToastField> flags;
};

class ToastSampleReader final : public SampleReader {
 public:
  ToastSampleReader(const ToastLayout& layout, const TodDetector& detector)
      : layout_(layout), file_(layout.path) {
    for (const ToastField& field : layout.signals) {
      signals_.emplace_back(file_, layout.path, field, detector);
    }
    if (layout.flags) flags_.emplace(file_, layout.path, *layout.flags, detector);
  }

  void read(Index first, SampleBlock& block) override {
    buffer_.resize(block.signal.size());
    file_.read(layout_.boresight, 4 * first, view_components(block.boresight));
    if (layout_.hwp_angle) file_.read(*layout_.hwp_angle, first, block.hwp_angle);
    signals_[0].read(first, block.signal);
    for (ToastRowReader& component : signals_ | std::views::drop(1)) {
      component.read(first, buffer_);
      std::ranges::transform(block.signal, buffer_, block.signal.begin(), std::plus());
    }
    std::ranges::fill(block.is_flagged, 0);
    const auto add_flags = [&](int mask) {
      for (const auto [is_flagged, flags] : std::views::zip(block.is_flagged, buffer_)) {
        if (flags != 0 && has_flag_bits(flags, mask)) is_flagged = 1;
      }
    };
    if (layout_.shared_flags) {
      file_.read(*layout_.shared_flags, first, buffer_);
      add_flags(kToastSharedMask);
    }
    if (flags_) {
      flags_->read(first, buffer_);
      add_flags(kToastDetectorMask);
    }
  }

  Quaternion read_attitude(Index sample) override {
    double flags = 0;
    if (layout_.shared_flags) file_.read(*layout_.shared_flags, sample, {&flags, 1});
    Quaternion attitude{.w = 0};
    if (!has_flag_bits(flags, kToastInvalidMask)) {
      file_.read(layout_.boresight, 4 * sample, view_components({&attitude, 1}));
    }
    return attitude;
  }

  vec3 read_velocity(Index sample) override {
    std::array<double, 3> velocity{};
    if (layout_.velocity) file_.read(*layout_.velocity, 3 * sample, velocity);
    return {velocity[0], velocity[1], velocity[2]};
  }

 private:
  const ToastLayout& layout_;
  Hdf5ArrayFile file_;
  std::vector<ToastRowReader> signals_;
  std::optional<ToastRowReader> flags_;
  std::vector<double> buffer_;
};

// A compound dataset whose rows are found by the name in one member. It may be absent.
class NamedRows {
 public:
  NamedRows(const Hdf5Reader& file, std::string dataset, const std::string& key)
      : file_(file), dataset_(std::move(dataset)) {
    for (const std::string& name : file.read_strings(dataset_, key)) {
      row_by_name_.emplace(name, row_count_++);
    }
  }

  bool contains(const std::string& name) const { return row_by_name_.contains(name); }

  // The `count` numbers of one member, or of `default_value` if there is no such member.
  std::vector<double> get_numbers(const std::string& name, const std::string& member, Index count,
                                  std::optional<double> default_value = {}) {
    require(contains(name), "{}: {} has no row for the detector {}", file_.path(), dataset_, name);
    const auto [entry, is_new] = columns_.try_emplace(member);
    std::vector<double>& column = entry->second;
    if (is_new) column = file_.read_member_numbers(dataset_, member);
    if (column.empty() && default_value) column.assign(count * row_count_, *default_value);
    require(std::ssize(column) == count * row_count_,
            "{}: {} lacks the column {} of {} numbers a row", file_.path(), dataset_, member,
            count);
    const auto first = column.begin() + count * row_by_name_.at(name);
    return {first, first + count};
  }

  double get_number(const std::string& name, const std::string& member,
                    std::optional<double> default_value = {}) {
    return get_numbers(name, member, 1, default_value)[0];
  }

 private:
  const Hdf5Reader& file_;
  std::string dataset_;
  Index row_count_ = 0;
  std::map<std::string, Index> row_by_name_;
  std::map<std::string, std::vector<double>> columns_;
};

// The size in the signal's unit of the first unit in a text such as "K2 s" or "1 / mK2".
double compute_noise_unit_scale(std::string_view text, const Observation& observation) {
  const auto tokens = split(text, " /12()");
  const auto noise = tokens.empty() ? std::nullopt : parse_kelvin_scale(std::string(tokens[0]));
  const auto signal = parse_kelvin_scale(observation.unit);
  return noise && signal ? *noise / *signal : 1;
}

// Each table has frequencies in row 0, and a spectrum for each of its keys.
std::map<std::string, NoiseSpectrum> read_tabulated_spectra(const Hdf5Reader& file,
                                                            const std::string& group,
                                                            double scale) {
  std::map<std::string, NoiseSpectrum> spectra;
  for (const Hdf5Dataset& table : file.datasets()) {
    if (!table.name.starts_with(group) || table.shape.size() != 2) continue;
    const std::vector<std::string> keys = file.read_strings(table.name + "_keys");
    const Index length = table.shape[1];
    if (keys.empty()) continue;
    const auto values =
        file.read_numbers(file.get_array(table.name, {std::ssize(keys) + 1, length}));
    for (Index k = 0; k < std::ssize(keys); ++k) {
      NoiseSpectrum spectrum;
      for (Index i = 0; i < length; ++i) {
        const double density = square(scale) * values[(k + 1) * length + i];
        const double previous = spectrum.frequency.empty() ? 0 : spectrum.frequency.back();
        if (!(values[i] > previous && density > 0 && std::isfinite(density + values[i]))) continue;
        spectrum.frequency.push_back(values[i]);
        spectrum.density.push_back(density);
      }
      if (spectrum.frequency.size() >= 2) spectra[keys[k]] = std::move(spectrum);
    }
  }
  return spectra;
}

void read_toast_noise(const Hdf5Reader& file, Observation& observation) {
  const std::string group = "metadata/noise_model/";
  if (file.find_dataset(group + "detector_weights") == nullptr) return;
  NamedRows weights(file, group + "detector_weights", "f0");
  NamedRows analytic(file, group + "analytic", "f0");
  const double weight_scale = compute_noise_unit_scale(
      file.read_attributes(group + "detector_weights")["unit"], observation);
  const double scale =
      compute_noise_unit_scale(file.read_attributes(group)["psd_units"], observation);
  const auto spectra = file.find_dataset(group + "analytic") == nullptr
                           ? read_tabulated_spectra(file, group, scale)
                           : std::map<std::string, NoiseSpectrum>();
  for (TodDetector& detector : observation.detectors) {
    const std::string& name = detector.name;
    detector.weight = weights.get_number(name, "f1") / square(weight_scale);
    if (spectra.contains(name)) detector.noise = spectra.at(name);
    if (!analytic.contains(name) || detector.weight == 0) continue;
    detector.noise = NoiseParameters{.net = scale * analytic.get_number(name, "f5"),
                                     .knee = analytic.get_number(name, "f3"),
                                     .min_frequency = analytic.get_number(name, "f2"),
                                     .slope = analytic.get_number(name, "f4")}
                         .tabulate(observation.sample_rate, file.path());
  }
}

std::vector<TodDetector> read_toast_detectors(const Hdf5Reader& file, const JsonMembers& names,
                                              const JsonMembers& flags, bool has_hwp) {
  require(file.find_dataset("instrument/focalplane") != nullptr,
          "{}: has no pointing for its detectors: instrument/focalplane is missing", file.path());
  NamedRows focal_plane(file, "instrument/focalplane", "name");
  const std::map<std::string, std::string> flags_by_name(std::from_range, flags);
  std::vector<TodDetector> detectors;
  for (Index row = 0; row < std::ssize(names); ++row) {
    const std::string& name = names[row].second;
    if (flags_by_name.contains(name) &&
        has_flag_bits(parse_number<double>(flags_by_name.at(name)).value_or(NAN),
                      kToastDetectorMask)) {
      continue;
    }
    const std::vector<double> q = focal_plane.get_numbers(name, "quat", 4);
    const double leakage = focal_plane.get_number(name, "pol_leakage", 0);
    const double angle = has_hwp ? -2 * focal_plane.get_number(name, "gamma") : 0;
    detectors.push_back(
        {.name = name,
         .row = row,
         .offset = Quaternion{q[0], q[1], q[2], q[3]} * Quaternion::from_angles(0, 0, angle),
         .efficiency = (1 - leakage) / (1 + leakage)});
  }
  return detectors;
}

}  // namespace

bool is_toast_file(const Hdf5Reader& file) {
  const auto attributes = file.read_attributes("/");
  return attributes.contains("toast_format_version") || attributes.contains("observation_name");
}

Observation open_toast_file(const Hdf5Reader& file, std::vector<std::string> components) {
  const std::string& path = file.path();
  auto attributes = file.read_attributes("/");
  require(
      attributes["toast_format_version"] == "2",
      "{}: has toast_format_version '{}', but only 2 is supported; load and save it with TOAST 3",
      path, attributes["toast_format_version"]);
  require(file.find_dataset("shared/boresight_radec") != nullptr,
          "{}: has no pointing: shared/boresight_radec is missing", path);
  const Hdf5Dataset& times = file.get_array("shared/times", {Hdf5Reader::kAnySize});
  const Index sample_count = times.shape[0];
  require(sample_count >= 2, "{}: has {} samples, but at least 2 are needed", path, sample_count);
  const auto find_shared = [&](const std::string& name, const std::vector<Index>& shape) {
    return file.find_dataset(name) != nullptr ? std::optional(file.get_array(name, shape))
                                              : std::nullopt;
  };
  const auto layout = std::make_shared<ToastLayout>(
      path, file.get_array("shared/boresight_radec", {sample_count, 4}),
      find_shared("shared/hwp_angle", {sample_count}), find_shared("shared/flags", {sample_count}),
      find_shared("shared/velocity", {sample_count, 3}));
  const auto parse_attribute = [&](const std::string& name) {
    return parse_json_members(attributes[name], fmt::format("{}: the attribute {}", path, name));
  };
  const JsonMembers names = parse_attribute("observation_detectors");
  const JsonMembers flags = attributes.contains("observation_detector_flags")
                                ? parse_attribute("observation_detector_flags")
                                : JsonMembers();

  Observation observation{.source = path,
                          .frame = "C",
                          .sample_count = sample_count,
                          .has_hwp = layout->hwp_angle.has_value(),
                          .has_velocity = layout->velocity.has_value()};
  if (components.empty()) components = {"signal"};
  for (const std::string& component : components) {
    const std::string name = "detdata/" + component;
    layout->signals.push_back(open_toast_field(file, name, std::ssize(names), sample_count));
    const std::string unit = file.read_attributes(name)["units"];
    require_same_unit(unit, path + ":" + name, observation.unit, "the previous component");
    observation.unit = to_ascii_unit(unit, path);
  }
  if (has_toast_field(file, "detdata/flags")) {
    layout->flags = open_toast_field(file, "detdata/flags", std::ssize(names), sample_count);
  }
  Hdf5ArrayFile arrays(path);
  double last_time = 0;
  arrays.read(times, 0, {&observation.start_time, 1});
  arrays.read(times, sample_count - 1, {&last_time, 1});
  observation.sample_rate = compute_sample_rate(observation.start_time, last_time, sample_count);
  observation.detectors = read_toast_detectors(file, names, flags, observation.has_hwp);
  read_toast_noise(file, observation);
  observation.open = [layout](const TodDetector& detector) {
    return std::make_unique<ToastSampleReader>(*layout, detector);
  };
  return observation;
}

}  // namespace skytape
