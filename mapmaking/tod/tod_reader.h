#pragma once

// Time-ordered data as rings: TOAST volumes, litebird_sim directories, their files, or arrays.

#include "base/choices.h"
#include "mapmaking/rings/rings.h"
#include "mapmaking/tod/timestream_arrays.h"

namespace skytape {

enum class DipoleMode : std::uint8_t { kAuto, kSubtract, kKeep };
inline constexpr Choices<DipoleMode, 3> kDipoleModes{{"auto", "subtract", "keep"}};

enum class Frame : std::uint8_t { kGalactic, kEcliptic, kEquatorial };
inline constexpr Choices<Frame, 3> kFrames{{"G", "E", "C"}};

struct TodOptions {
  std::optional<Index> nside;                 // required
  std::optional<Frame> frame;                 // of the map; the data's own if absent
  std::optional<double> spin_period_seconds;  // derived from the boresight's motion if absent
  std::vector<std::string> components;        // the fields to sum; the format's default if empty
  std::optional<DipoleMode> orbital_dipole;   // kAuto, the default, subtracts it if it is detected
};

using TodInput = Input<TimestreamArrays>;

// Whether the path is a directory or an HDF5 file.
bool is_tod_path(const std::string& path);

// The HDF5 files in a directory and its subdirectories, sorted.
std::vector<std::string> list_hdf5_files(const std::string& directory);

struct OpenedDetectors {
  std::vector<Rings> detectors;
  Record details;  // for the summary
};

// Detectors are matched by name across files, and ordered by their first appearance.
OpenedDetectors read_tod(const std::vector<TodInput>& inputs, const TodOptions& options);

}  // namespace skytape
