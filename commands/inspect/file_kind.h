#pragma once

// Identifies, describes and plots a file, for `s3data info` and `s3data plot`.

#include <optional>
#include <string>
#include <variant>

#include "base/choices.h"
#include "base/record.h"
#include "io/file_format.h"
#include "io/plot/plot.h"

namespace skytape {

enum class FileKind {
  kRings,
  kPlanckFiles,
  kSkyMap,
  kCatalogue,
  kShear,
  kConvergence,
  kCalibration,
  kModel,
  kOptions,
  kImage,
  kTable,
  kOther
};
inline constexpr Choices<FileKind, 12> kFileKinds{
    {"ring file", "list of Planck files", "sky map", "catalogue", "shear maps", "convergence maps",
     "calibration", "model", "options", "image", "table", "other"}};

struct IdentifiedFile {
  std::string path;
  FileFormat format;
  FileKind kind;
  std::string part;  // NAME, if the file was given as FILE:NAME
};

IdentifiedFile identify_file(const std::string& source);

Record describe_file(const IdentifiedFile& file);

struct PlotSelection {
  std::optional<std::string> part;  // an HDU, an HDF5 group or array, or a tensor
  std::optional<Index> map;         // of a cube, from 1
};

using Plot = std::variant<MapPlot, LinePlot>;

// Rejects a selection that does not apply to the file.
Plot plot_file(const IdentifiedFile& file, PlotSelection selection);

}  // namespace skytape
