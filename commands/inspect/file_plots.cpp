#include <algorithm>
#include <cmath>
#include <filesystem>
#include <numeric>

#include "commands/inspect/file_kind.h"
#include "commands/inspect/ring_plot.h"
#include "io/fits/fits_reader.h"
#include "io/safetensors.h"
#include "massmap/catalogue/catalogue_extent.h"
#include "massmap/maps/field_plot.h"
#include "massmap/maps/kappa_reader.h"
#include "sky/sky_map.h"

namespace skytape {
namespace {

// Returns the map's index from 0, and appends its number to the title.
Index select_map(const PlotSelection& selection, Index count, std::string& title) {
  const Index map = selection.map.value_or(1);
  require(map >= 1 && map <= count, "`map` must be from 1 to {} here, not {}", count, map);
  if (count > 1) title += fmt::format(", map {} of {}", map, count);
  return map - 1;
}

// One map of the selected image, subsampled to the maximum size of a plot.
Cube read_subsampled(const FitsReader& file, Index map, Index height, Index width) {
  constexpr Index kMaxSize = 4096;
  const Index row_stride = ceil_div(height, kMaxSize);
  const Index column_stride = ceil_div(width, kMaxSize);
  Cube cube = Cube::zeros(1, ceil_div(height, row_stride), ceil_div(width, column_stride));
  std::vector<float> row(width);
  for (Index y = 0; y < cube.height; ++y) {
    file.read_pixels((map * height + y * row_stride) * width, std::span(row));
    for (Index x = 0; x < cube.width; ++x) cube.values[y * cube.width + x] = row[x * column_stride];
  }
  return cube;
}

MapPlot plot_image(const IdentifiedFile& identified, FitsReader& file,
                   const PlotSelection& selection, std::string title) {
  const FitsReader::Hdu hdu = file.hdu();
  require(std::ranges::min(hdu.axes) > 0, "{}: the image {} is empty", identified.path, hdu.name);
  const Index width = hdu.axes[0];
  const Index height = hdu.axes.size() > 1 ? hdu.axes[1] : 1;
  const Index value_count =
      std::reduce(hdu.axes.begin(), hdu.axes.end(), Index{1}, std::multiplies());
  Cube map = read_subsampled(file, select_map(selection, value_count / height / width, title),
                             height, width);
  const bool is_field = identified.kind != FileKind::kImage || file.read_text("PIXSCALE");
  const double pixel_arcmin = is_field ? read_geometry(file).pixel_arcmin : 0;
  if (identified.kind == FileKind::kShear && file.select_image("SIGMA") &&
      file.hdu().axes == std::vector{width, height}) {
    const Cube sigma = read_subsampled(file, 0, height, width);
    for (Index i = 0; i < map.pixel_count(); ++i) {
      if (sigma.values[i] == 0 || !std::isfinite(sigma.values[i])) map.values[i] = NAN;
    }
  }
  return {title, hdu.name, std::move(map), make_field_axis("x", width, pixel_arcmin),
          make_field_axis("y", height, pixel_arcmin)};
}

MapPlot plot_array(const std::string& path, const PlotSelection& selection, std::string title) {
  const KappaFile file = open_kappa_file(selection.part ? path + ":" + *selection.part : path);
  Cube map = Cube::zeros(1, file.height, file.width);
  file.read(select_map(selection, file.count, title), map.values);
  return plot_field(title, selection.part.value_or("κ"), map, {file.geometry.pixel_arcmin});
}

MapPlot plot_catalogue(const std::string& path, const PlotSelection& selection,
                       const std::string& title) {
  Catalogue catalogue(path, {.table = selection.part.value_or(""), .is_inspection = true});
  const CatalogueExtent extent = compute_extent(catalogue, true);
  return {title, "galaxies per square arcminute", compute_galaxy_density(catalogue, extent),
          Axis{"RA (degrees)", extent.ra.high, extent.ra.low},
          Axis{"Dec (degrees)", extent.dec.low, extent.dec.high}};
}

// Whether the values are not negative and span decades, as a spectrum's or a loss's do.
bool needs_log_scale(const std::vector<double>& values) {
  Range positive;
  for (const double value : values) {
    if (value < 0) return false;
    if (value > 0) positive.add(value);
  }
  return positive.high > 20 * positive.low;
}

// The other columns against the first, or a single one against its row number.
LinePlot plot_table(const std::string& path, const PlotSelection& selection,
                    const std::string& title) {
  constexpr std::size_t kMaxColumns = 6;
  constexpr Index kMaxRows = 1'000'000;
  const auto table = open_table(path, {.name = selection.part.value_or("")}, "table");
  const std::vector<TableColumn>& columns = table->columns();
  require(!columns.empty() && columns.size() <= kMaxColumns,
          "{}: is not a catalogue, and tables are plotted as curves only with 1 to {} columns: it "
          "holds {}",
          path, kMaxColumns, table->describe_contents());
  std::vector<Index> column_indices(columns.size());
  std::iota(column_indices.begin(), column_indices.end(), 0);
  std::vector<std::vector<double>> values(column_indices.size());
  table->for_each_block(column_indices, [&](const TableBlock& block) {
    return [&] {
      for (const Index i : column_indices) {
        values[i].insert(values[i].end(), block.values[i].begin(), block.values[i].end());
      }
      require(std::ssize(values[0]) <= kMaxRows, "{}: has too many rows for curves, over {}", path,
              kMaxRows);
    };
  });
  const bool has_one_column = column_indices.size() == 1;
  std::vector<double> x = values[0];
  if (has_one_column) std::iota(x.begin(), x.end(), 1);
  LinePlot plot{title, has_one_column ? "row" : columns[0].name,
                column_indices.size() <= 2 ? columns.back().name : ""};
  plot.log_y = true;
  for (std::size_t i = has_one_column ? 0 : 1; i < column_indices.size(); ++i) {
    plot.curves.push_back({column_indices.size() <= 2 ? "" : columns[i].name, x, values[i]});
    plot.log_y = plot.log_y && needs_log_scale(values[i]);
  }
  plot.log_x = !has_one_column && plot.log_y && needs_log_scale(x);
  return plot;
}

// One tensor as a matrix, or the size of all.
Plot plot_model(const std::string& path, const PlotSelection& selection, const std::string& title) {
  const TensorFile model = read_safetensors(path);
  if (selection.part) {
    const auto found = model.tensors.find(*selection.part);
    require(found != model.tensors.end(), "{}: has no tensor {}; s3data info lists them", path,
            *selection.part);
    const auto& [shape, values] = found->second;
    const Index height = shape.size() > 1 ? shape[0] : 1;
    const Index width = std::ssize(values) / height;
    return MapPlot{title,
                   *selection.part,
                   {1, height, width, values},
                   Axis{"other axes", 0, static_cast<double>(width)},
                   Axis{"first axis", 0, static_cast<double>(height)},
                   1.5};
  }
  LinePlot plot{title, "tensor, in the order of the names", "size of its values"};
  plot.curves = {{"largest"}, {"rms"}};
  plot.log_y = true;
  for (const auto& [name, tensor] : model.tensors) {
    double max_magnitude = 0;
    double square_sum = 0;
    for (const double value : tensor.values) {
      max_magnitude = std::max(max_magnitude, std::abs(value));
      square_sum += value * value;
    }
    for (Curve& curve : plot.curves) curve.x.push_back(static_cast<double>(curve.x.size() + 1));
    plot.curves[0].y.push_back(max_magnitude);
    plot.curves[1].y.push_back(std::sqrt(square_sum / static_cast<double>(tensor.values.size())));
  }
  return plot;
}

// Leaves the image selected.
bool select_plotted_image(const IdentifiedFile& identified, FitsReader& file,
                          const PlotSelection& selection) {
  if (selection.part) {
    require(file.select_table(*selection.part) || file.select_image(*selection.part),
            "{}: has no HDU {}, but holds {}", identified.path, *selection.part,
            file.describe_contents());
    return !file.hdu().is_table;
  }
  return file.select_image("G1") || file.select_image("KAPPA") ||
         ((identified.kind == FileKind::kImage || identified.kind == FileKind::kCalibration) &&
          file.select_image());
}

}  // namespace

Plot plot_file(const IdentifiedFile& file, PlotSelection selection) {
  if (!file.part.empty()) selection.part = file.part;
  const std::string& path = file.path;
  const std::string title = std::filesystem::path(path).filename();
  const bool is_rings = file.kind == FileKind::kRings || file.kind == FileKind::kPlanckFiles;
  require(!selection.part ||
              (file.format != FileFormat::kText && file.format != FileFormat::kNpy && !is_rings),
          "{}: has only one plot, so `part` does not apply", path);
  bool is_sky_map = file.kind == FileKind::kSkyMap;
  if (file.format == FileFormat::kFits) {
    FitsReader fits(path);
    if (is_sky_map && !file.part.empty() && !equals_ignore_case(file.part, "LOSS")) {
      require(!selection.map, "{}: `map` applies only to a cube of flat maps", path);
      return plot_mollweide(read_sky_map(path + ":" + file.part), title + ", " + file.part);
    }
    if (select_plotted_image(file, fits, selection)) {
      return plot_image(file, fits, selection, title);
    }
    require(fits.select_table(selection.part.value_or("")),
            "{}: has only keywords, so nothing to plot; s3data info shows them", path);
    is_sky_map = is_sky_map && !equals_ignore_case(fits.hdu().name, "LOSS");
  } else if (file.kind == FileKind::kConvergence || file.kind == FileKind::kOther) {
    return plot_array(path, selection, title);
  }
  require(!selection.map, "{}: `map` applies only to a cube of flat maps", path);
  require(file.kind != FileKind::kOptions, "{}: holds options, so nothing to plot", path);
  if (is_rings) return plot_rings(path, title);
  if (is_sky_map) {
    return plot_mollweide(read_sky_map(path, selection.part.value_or("")),
                          selection.part ? title + ", " + *selection.part : title);
  }
  if (file.kind == FileKind::kCatalogue) return plot_catalogue(path, selection, title);
  if (file.kind == FileKind::kModel) return plot_model(path, selection, title);
  return plot_table(path, selection, title);
}

}  // namespace skytape
