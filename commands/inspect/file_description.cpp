#include <cmath>
#include <filesystem>

#include "commands/inspect/file_kind.h"
#include "io/fits/fits_reader.h"
#include "io/hdf5/hdf5_reader.h"
#include "io/json.h"
#include "io/safetensors.h"
#include "massmap/catalogue/catalogue_extent.h"
#include "massmap/maps/kappa_reader.h"
#include "sky/sky_map.h"

namespace skytape {
namespace {

// Over the values that satisfy the predicate. `name` is the prefix of each key.
template <class Values, class Predicate>
Record compute_statistics(const std::string& name, const Values& values,
                          const Predicate& is_included) {
  Range range;
  double count = 0;
  double mean = 0;
  double square_sum = 0;
  for (const double value : values) {
    if (!std::isfinite(value) || !is_included(value)) continue;
    range.add(value);
    const double step = value - mean;
    mean += step / ++count;
    square_sum += step * (value - mean);
  }
  const Record observed{{"observed_fraction", count / static_cast<double>(values.size())}};
  if (count == 0) return observed;
  return observed + Record{{name + "_min", range.low},
                           {name + "_max", range.high},
                           {name + "_mean", mean},
                           {name + "_std", std::sqrt(square_sum / count)}};
}

Record describe_maps(Index count, Index height, Index width, const Geometry& geometry) {
  Record description{{"maps", count}, {"width", width}, {"height", height}};
  if (geometry.pixel_arcmin > 0) description.emplace_back("pixel_arcmin", geometry.pixel_arcmin);
  for (const auto& [keyword, value] : geometry.wcs) {
    if (keyword.starts_with("CRVAL")) description.emplace_back(keyword, value);
  }
  return description;
}

Record describe_shear(const std::string& path) {
  FitsReader file(path);
  file.select_image("G1");
  const std::vector<Index> axes = file.hdu().axes;
  require(axes.size() >= 2, "{}: G1 is no map: it holds {}", path, file.describe_contents());
  const Record field =
      describe_maps(axes.size() > 2 ? axes[2] : 1, axes[1], axes[0], read_geometry(file));
  if (!file.select_image("SIGMA")) return field;
  return field + compute_statistics("sigma", file.read_image().values,
                                    [](double sigma) { return sigma > 0; });
}

Record describe_convergence(const std::string& path) {
  const KappaFile file = open_kappa_file(path);
  std::vector<float> first(file.height * file.width);
  file.read(0, first);
  Record values = compute_statistics("first_map", first, [](double /*kappa*/) { return true; });
  values.front().first = "finite_fraction";
  return describe_maps(file.count, file.height, file.width, file.geometry) + values;
}

Record describe_grid(const HealpixGrid& sphere) {
  return {{"nside", sphere.nside}, {"frame", sphere.frame.empty() ? "not stated" : sphere.frame}};
}

Record describe_rings(const std::string& path) {
  FitsReader file(path);
  file.select_table_by_column({"RING"});
  return describe_grid(read_healpix_grid(file)) +
         Record{{"observations", file.get_column_size(*file.find_column({"RING"}))}};
}

Record describe_sky_map(const std::string& path) {
  const SkyMap map = read_sky_map(path);
  return describe_grid(map.grid) + Record{{"column", read_map_column_name(path)}} +
         (map.unit.empty() ? Record() : Record{{"unit", map.unit}}) +
         compute_statistics("signal", map.values, [](double value) { return value != kUnseen; });
}

Record describe_catalogue(const std::string& path) {
  Catalogue catalogue(path, {.is_inspection = true});
  const CatalogueExtent extent = compute_extent(catalogue, false);
  return catalogue.columns().details +
         Record{{"galaxies", extent.galaxy_count},
                {"rows_dropped", extent.dropped_row_count},
                {"ra_min", extent.ra.low},
                {"ra_max", extent.ra.high},
                {"dec_min", extent.dec.low},
                {"dec_max", extent.dec.high},
                {"galaxies_per_square_arcmin",
                 static_cast<double>(extent.galaxy_count) / extent.compute_area()}};
}

Record describe_model(const std::string& path) {
  const TensorFile model = read_safetensors(path);
  Index parameter_count = 0;
  std::vector<std::string> names;
  for (const auto& [name, tensor] : model.tensors) {
    parameter_count += std::ssize(tensor.values);
    names.push_back(fmt::format("{} ({})", name, join(tensor.shape, " x ")));
  }
  return Record{{"contents", abbreviate_list(names)}, {"parameters", parameter_count}} +
         Record(model.metadata.begin(), model.metadata.end());
}

Record describe_settings(const std::string& path) {
  Record description;
  for (const Setting& setting : read_settings(path)) {
    description.emplace_back(setting.name, join(setting.values, ","));
  }
  return description;
}

Record describe_text_table(const std::string& path) {
  const auto table = open_table(path, {}, "table");
  Index row_count = 0;
  table->for_each_block(
      {}, [&](const TableBlock& block) { return [&] { row_count += block.row_count; }; });
  return {{"contents", table->describe_contents()}, {"rows", row_count}};
}

Record describe_contents(const IdentifiedFile& file) {
  const std::string source = file.part.empty() ? file.path : file.path + ":" + file.part;
  require(file.part.empty() || file.kind == FileKind::kSkyMap ||
              file.kind == FileKind::kCatalogue || file.kind == FileKind::kConvergence,
          "{}: FILE:NAME applies only to sky maps, catalogues and convergence maps", source);
  switch (file.kind) {
    case FileKind::kRings:
      return describe_rings(file.path);
    case FileKind::kSkyMap:
      return describe_sky_map(source);
    case FileKind::kCatalogue:
      return describe_catalogue(source);
    case FileKind::kShear:
      return describe_shear(file.path);
    case FileKind::kConvergence:
      return describe_convergence(source);
    case FileKind::kModel:
      return describe_model(file.path);
    case FileKind::kPlanckFiles:
    case FileKind::kOptions:
      return describe_settings(file.path);
    default:
      return file.format == FileFormat::kText ? describe_text_table(file.path) : Record();
  }
}

}  // namespace

Record describe_file(const IdentifiedFile& file) {
  Record description{{"file", file.path},
                     {"file_format", kFileFormats.get_name(file.format)},
                     {"file_kind", kFileKinds.get_name(file.kind)},
                     {"bytes", static_cast<Index>(std::filesystem::file_size(file.path))}};
  description = description + describe_contents(file);
  if (file.format == FileFormat::kHdf5) {
    description.emplace_back("contents", Hdf5Reader(file.path).describe_contents());
  }
  if (file.format != FileFormat::kFits) return description;
  FitsReader fits(file.path);
  fits.select_hdu(0);
  return description + Record{{"contents", fits.describe_contents()}} + fits.read_keywords();
}

}  // namespace skytape
