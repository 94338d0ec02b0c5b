#include "commands/inspect/file_kind.h"

#include "io/file_part.h"
#include "io/fits/fits_reader.h"
#include "io/hdf5/hdf5_reader.h"
#include "io/json.h"
#include "massmap/catalogue/catalogue_columns.h"
#include "massmap/maps/kappa_reader.h"
#include "sky/sky_map.h"

namespace skytape {
namespace {

FileKind detect_fits_kind(const std::string& path) {
  FitsReader file(path);
  if (file.read_text("CALFORM")) return FileKind::kCalibration;
  if (file.select_image("G1")) return FileKind::kShear;
  if (file.select_image("KAPPA")) return FileKind::kConvergence;
  if (file.select_table_by_column({"RING"})) return FileKind::kRings;
  if (!file.select_table()) return file.select_image() ? FileKind::kImage : FileKind::kOther;
  if (has_galaxy_columns(path)) return FileKind::kCatalogue;
  if (select_healpix_table(file)) return FileKind::kSkyMap;
  return file.select_image() ? FileKind::kImage : FileKind::kTable;
}

FileKind detect_text_kind(const std::string& path) {
  if (!is_json_file(path)) {
    return has_galaxy_columns(path) ? FileKind::kCatalogue : FileKind::kTable;
  }
  return std::ranges::contains(read_settings(path), "signal", &Setting::name)
             ? FileKind::kPlanckFiles
             : FileKind::kOptions;
}

FileKind detect_kind(const std::string& path, FileFormat format) {
  switch (format) {
    case FileFormat::kFits:
      return detect_fits_kind(path);
    case FileFormat::kHdf5:
      if (has_galaxy_columns(path)) return FileKind::kCatalogue;
      return find_kappa_arrays(Hdf5Reader(path), "").empty() ? FileKind::kOther
                                                             : FileKind::kConvergence;
    case FileFormat::kNpy:
      return FileKind::kConvergence;
    case FileFormat::kSafetensors:
      return FileKind::kModel;
    default:
      return detect_text_kind(path);
  }
}

}  // namespace

IdentifiedFile identify_file(const std::string& source) {
  const auto [path, part] = split_file_part(source);
  const FileFormat format = detect_format(path);
  return {path, format, detect_kind(path, format), part};
}

}  // namespace skytape
