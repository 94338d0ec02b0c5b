#include "mapmaking/rings/planck_files.h"

#include <healpix_base.h>

#include <cmath>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "base/error.h"
#include "base/text.h"
#include "io/json.h"
#include "io/signal_unit.h"
#include "io/system/files.h"

namespace skytape {
namespace {

namespace fs = std::filesystem;

constexpr Index kPlanckRingLength = 27664;
constexpr Index kMaxRingLength = 1'000'000;
constexpr Index kPlanckNside = 2048;

class PlanckManifest {
 public:
  explicit PlanckManifest(std::string path) : path_(std::move(path)) {
    const auto valid_keys = split(
        "format nside ring_length coordsys signal hits phase phi theta bad_rings calibration "
        "monopole nep unit subtract psi polarisation_efficiency",
        " ");
    for (const Setting& setting : read_settings(path_)) {
      const std::string key = to_lower_case(setting.name);
      require(std::ranges::contains(valid_keys, key), "{}: has the key '{}'; expected {}", path_,
              setting.name, join(valid_keys, ", "));
      if (!setting.values.empty()) values_[key] = join(setting.values, ",");
    }
  }

  const std::string& path() const { return path_; }
  bool has_key(const std::string& key) const { return values_.contains(key); }

  const std::string& get_text(const std::string& key) const {
    require(has_key(key), "{}: lacks the key '{}'", path_, key);
    return values_.at(key);
  }

  double get_number(const std::string& key, double default_value) const {
    const double value =
        has_key(key) ? parse_number<double>(get_text(key)).value_or(NAN) : default_value;
    require(std::isfinite(value), "{}: '{}' must be a number", path_, key);
    return value;
  }

  std::string get_path(const std::string& key) const {
    return fs::path(path_).parent_path() / get_text(key);
  }

 private:
  std::string path_;
  std::map<std::string, std::string> values_;
};

// One quantity's file: a [ring_count, length] array of slots.
struct RingArray {
  std::string path;
  Index first_ring, ring_count, length;
  Index nside;                                             // zero if not in the header
  std::function<void(Index row, std::span<double>)> read;  // a row's prefix; thread-safe
  std::string frame, unit;                                 // empty if not in the header
};

auto make_row_reader(const std::string& path, const StoredNumbers& stored, Index length) {
  return [=, file = std::make_shared<SharedFile>(path)](Index row, std::span<double> values) {
    file->read(stored, row * length, values);
  };
}

RingArray open_raw_file(const std::string& path, NumberType type, Index length) {
  require_readable(path);
  require(!to_lower_case(path).ends_with(".gz"), "{}: is gzipped, which a raw file must not be",
          path);
  const auto bytes = static_cast<Index>(fs::file_size(path));
  const Index ring_bytes = length * type.bytes;
  require(
      bytes % ring_bytes == 0,
      "{}: is truncated, or ring_length is wrong: {} bytes is not a multiple of the ring size, {} "
      "x {} bytes",
      path, bytes, length, type.bytes);
  return {path,   0, bytes / ring_bytes,
          length, 0, make_row_reader(path, {0, type.bytes, type}, length)};
}

RingArray open_ring_image(const std::string& path) {
  const auto file = std::make_shared<FitsReader>(path);
  require(file->select_image() && file->hdu().axes.size() == 2 && file->hdu().axes[0] > 0,
          "{}: is not a ring image: it holds {}", path, file->describe_contents());
  const Index length = file->hdu().axes[0];
  const Index ring_count = file->hdu().axes[1];
  require(length <= kMaxRingLength, "{}: has rings of {} slots; the limit is 10^6", path, length);
  const double first = file->read_number("BEGRING").value_or(-1);
  require(first >= 0 && first < 1e9, "{}: the keyword BEGRING is missing or out of range", path);
  const double last = first + static_cast<double>(ring_count - 1);
  require(file->read_number("ENDRING").value_or(last) == last,
          "{}: BEGRING and ENDRING do not match its {} rows", path, ring_count);
  RingArray slots{path, static_cast<Index>(first), ring_count, length,
                  std::lround(file->read_number("NSIDE").value_or(0))};
  slots.frame = parse_frame(file->read_text("COORDSYS").value_or(""), path);
  slots.unit = file->read_text("BUNIT").value_or("");
  if (const auto stored = file->find_stored_pixels()) {
    slots.read = make_row_reader(file->get_stored_path(), *stored, length);
  } else {
    slots.read = [=, cfitsio_mutex = std::make_shared<std::mutex>()](Index row,
                                                                     std::span<double> values) {
      const std::scoped_lock lock(*cfitsio_mutex);
      file->read_pixels(row * length, values);
    };
  }
  return slots;
}

// kSubtracted and kPsi are optional, and have no `read` if absent.
enum Quantity : std::uint8_t { kSignal, kHits, kPhase, kPhi, kTheta, kSubtracted, kPsi };

std::vector<RingArray> open_quantities(const PlanckManifest& manifest) {
  const std::string format = to_lower_case(manifest.get_text("format"));
  require(format == "sroll" || format == "archive",
          "{}: 'format' must be sroll or archive, not '{}'", manifest.path(), format);
  const auto length = std::lround(manifest.get_number("ring_length", kPlanckRingLength));
  require(length >= 1 && length <= kMaxRingLength, "{}: 'ring_length' must be from 1 to 10^6",
          manifest.path());
  std::vector<RingArray> arrays;
  for (const char* key : {"signal", "hits", "phase", "phi", "theta", "subtract", "psi"}) {
    if (arrays.size() >= kSubtracted && !manifest.has_key(key)) {
      arrays.emplace_back();
      continue;
    }
    const std::string path = manifest.get_path(key);
    const bool is_angle = arrays.size() == kPhi || arrays.size() == kTheta || arrays.size() == kPsi;
    const NumberType type{NumberType::Kind::kFloat, is_angle ? 8 : 4};
    const RingArray& slots = arrays.emplace_back(
        format == "sroll" ? open_raw_file(path, type, length) : open_ring_image(path));
    const RingArray& first = arrays.front();
    require(slots.first_ring == first.first_ring && slots.ring_count == first.ring_count &&
                slots.length == first.length,
            "{} has {} rings of {} slots from ring {}, but {} has {} of {} from ring {}",
            slots.path, slots.ring_count, slots.length, slots.first_ring, first.path,
            first.ring_count, first.length, first.first_ring);
  }
  require(!manifest.has_key("ring_length") || length == arrays[0].length,
          "{}: 'ring_length' is {}, but {} has rings of {} slots", manifest.path(), length,
          arrays[0].path, arrays[0].length);
  return arrays;
}

HealpixGrid read_manifest_grid(const PlanckManifest& manifest,
                               const std::vector<RingArray>& quantities) {
  const Index header_nside = quantities[kSignal].nside;
  const double nside = manifest.get_number(
      "nside", static_cast<double>(header_nside > 0 ? header_nside : kPlanckNside));
  require_nside(nside, manifest.path() + ": 'nside'");
  std::string frame = manifest.has_key("coordsys")
                          ? parse_frame(manifest.get_text("coordsys"), manifest.path())
                          : "";
  for (const RingArray& slots : quantities) {
    require(slots.nside == 0 || static_cast<double>(slots.nside) == nside,
            "{} has NSIDE {}, but {} needs NSIDE {}", slots.path, slots.nside, manifest.path(),
            nside);
    require_same_grid({0, slots.frame}, slots.path, {0, frame}, manifest.path());
    if (frame.empty()) frame = slots.frame;
  }
  return {static_cast<Index>(nside), frame.empty() && !manifest.has_key("coordsys") ? "G" : frame};
}

// With a calibration, the image's BUNIT no longer applies.
std::string read_signal_unit(const PlanckManifest& manifest, const RingArray& signal) {
  if (manifest.has_key("unit")) return to_ascii_unit(manifest.get_text("unit"), manifest.path());
  return manifest.has_key("calibration") ? "" : signal.unit;
}

// One flag for each ring from ring 0; empty without the key bad_rings.
std::vector<double> read_bad_ring_flags(const PlanckManifest& manifest, Index ring_count) {
  if (!manifest.has_key("bad_rings")) return {};
  const RingArray file =
      open_raw_file(manifest.get_path("bad_rings"), {NumberType::Kind::kSigned, 4}, 1);
  require(file.ring_count >= ring_count, "{}: has {} flags, but the data reach ring {}", file.path,
          file.ring_count, ring_count - 1);
  std::vector<double> flags(std::min(file.ring_count, 2 * ring_count));
  file.read(0, flags);
  std::array<Index, 2> flagged_counts{};  // even and odd rings
  for (std::size_t i = 0; i < flags.size(); ++i) flagged_counts[i % 2] += flags[i] != 0 ? 1 : 0;
  const bool is_int64 =
      file.ring_count == 2 * ring_count && flagged_counts[0] > 0 && flagged_counts[1] == 0;
  require(!is_int64 && flagged_counts[0] + flagged_counts[1] < std::ssize(flags),
          "{}: is not a raw file of one int32 per ring: it {}", file.path,
          is_int64 ? "looks like int64" : "flags every ring, as a text file would");
  return flags;
}

struct PlanckDetector {
  std::vector<RingArray> quantities;
  Healpix_Base base;
  std::vector<double> bad_ring_flags;
  double monopole, calibration, hit_weight, efficiency;

  void read(Index first_row, Index last_row, RingBatch& batch) const;
};

void PlanckDetector::read(Index first_row, Index last_row, RingBatch& batch) const {
  constexpr double kPi = kTurn / 2;
  constexpr double kRoundingError = 1e-6;  // float32 π lies above π
  const RingArray& layout = quantities[kSignal];
  std::vector slots(quantities.size(), std::vector<double>(layout.length));
  const bool is_polarised = static_cast<bool>(quantities[kPsi].read);
  batch.reset((last_row - first_row) * layout.length, is_polarised);
  batch.undefined_count = batch.flagged_count = 0;
  Index valid_count = 0;
  for (Index row = first_row; row < last_row; ++row) {
    const Index ring = layout.first_ring + row;
    if (!bad_ring_flags.empty() && bad_ring_flags[ring] != 0) continue;
    quantities[kHits].read(row, slots[kHits]);
    Index used_count = layout.length;  // about half of a ring is padding
    while (used_count > 0 && slots[kHits][used_count - 1] == 0) --used_count;
    for (std::size_t q = 0; q < quantities.size(); ++q) {
      if (used_count > 0 && q != kHits && quantities[q].read) {
        quantities[q].read(row, std::span(slots[q]).first(used_count));
      }
    }
    for (Index i = 0; i < used_count; ++i) {
      const double hits = slots[kHits][i];
      const double phase = slots[kPhase][i];
      const double theta = slots[kTheta][i];
      const double phi = slots[kPhi][i];
      const double psi = slots[kPsi][i];
      if (hits == 0) continue;
      if (!is_defined(hits + slots[kSignal][i] + slots[kSubtracted][i] + phase + phi + theta +
                      psi)) {
        ++batch.undefined_count;
        continue;
      }
      require(hits > 0, "{}: ring {} has {} hits", quantities[kHits].path, ring, hits);
      require(std::abs(phase) <= 1.001 * kTurn,
              "{}: ring {} has the phase {}, but radians (0 to 2π) are expected",
              quantities[kPhase].path, ring, phase);
      require(std::abs(phi) <= 1.001 * kTurn,
              "{}: ring {} has the longitude {}, but radians (0 to 2π) are expected",
              quantities[kPhi].path, ring, phi);
      require(theta >= -kRoundingError && theta <= kPi + kRoundingError,
              "{}: ring {} has the colatitude {}, outside 0 to π; are phi and theta swapped?",
              quantities[kTheta].path, ring, theta);
      require(std::abs(psi) <= kMaxPsi,
              "{}: ring {} has the angle {}, but radians (-4π to 4π) are expected",
              quantities[kPsi].path, ring, psi);
      if (is_polarised) batch.set_angle(valid_count, psi, efficiency);
      batch.set_row(
          valid_count++, ring, base.ang2pix({std::clamp(theta, 0.0, kPi), phi}), wrap_phase(phase),
          (slots[kSignal][i] - monopole) / calibration - slots[kSubtracted][i], hits * hit_weight);
    }
  }
  batch.resize(valid_count);
}

}  // namespace

Rings read_planck_files(const std::string& json_path) {
  const PlanckManifest manifest(json_path);
  const std::vector<RingArray> quantities = open_quantities(manifest);
  const RingArray& layout = quantities[kSignal];
  const HealpixGrid grid = read_manifest_grid(manifest, quantities);
  const double calibration = manifest.get_number("calibration", 1);
  const PlanckDetector detector{
      quantities,
      {static_cast<int>(grid.nside), RING, SET_NSIDE},
      read_bad_ring_flags(manifest, layout.first_ring + layout.ring_count),
      manifest.get_number("monopole", 0),
      calibration,
      square(calibration / manifest.get_number("nep", 1)),
      manifest.get_number("polarisation_efficiency", 1)};
  require_polarisation_efficiency(detector.efficiency, json_path);
  require(manifest.has_key("psi") || !manifest.has_key("polarisation_efficiency"),
          "{}: has 'polarisation_efficiency', but lacks the key 'psi'", json_path);
  require(detector.hit_weight > 0 && std::isfinite(detector.hit_weight),
          "{}: 'calibration' and 'nep' must not be zero", json_path);
  const Index ring_count = layout.ring_count;
  const Index rings_per_batch = choose_items_per_batch(ring_count, layout.length);
  return {.source = json_path,
          .grid = grid,
          .unit = read_signal_unit(manifest, layout),
          .planck_numbering = layout.length == kPlanckRingLength,
          .is_polarised = manifest.has_key("psi"),
          .polarisation_efficiency = detector.efficiency,
          .batch_count = ceil_div(ring_count, rings_per_batch),
          .read = [=](Index index, RingBatch& batch) {
            detector.read(index * rings_per_batch,
                          std::min((index + 1) * rings_per_batch, ring_count), batch);
          }};
}

}  // namespace skytape
