#include "sky/sky_map.h"

#include <cmath>
#include <functional>
#include <ranges>

#include "base/text.h"
#include "io/file_part.h"
#include "io/fits/fits_columns.h"
#include "io/fits/fits_writer.h"
#include "io/signal_unit.h"
#include "io/system/free_memory.h"

namespace skytape {
namespace {

template <class Function>
double average_observed(std::span<const double> values, const Function& function) {
  double count = 0;
  double sum = 0;
  for (const double value : values) {
    if (value == kUnseen) continue;
    count += 1;
    sum += function(value);
  }
  return sum / count;
}

FitsTable make_healpix_table(std::string name, const SkyMap& map) {
  FitsTable table{std::move(name), {}, map.make_keywords()};
  map.for_each_column([&](const char* column, const auto& values, const std::string& unit) {
    if (!values.empty()) table.columns.push_back({column, values, unit});
  });
  return table;
}

// The column of pixel indices, if the map is explicitly indexed.
std::optional<int> find_index_column(const FitsReader& file) {
  require(!file.find_column({"UNIQ", "NUNIQ"}) &&
              !equals_ignore_case(file.read_text("ORDERING").value_or(""), "NUNIQ"),
          "{}: is a multi-order HEALPix map (NUNIQ); flatten it to one Nside first, with "
          "ligo-skymap-flatten or mhealpy's HealpixMap.rasterize",
          file.path());
  const std::string scheme = to_lower_case(file.read_text("INDXSCHM").value_or(""));
  if (const auto column =
          file.find_column({"PIXEL", "PIX", "IPIX", "HPXPIXEL", "HPIX", "HEALPIX"})) {
    return column;
  }
  if (scheme == "implicit") return std::nullopt;  // INDEX is then a spectral index
  const auto column = file.find_column({"HEALPIX_INDEX", "INDEX", "IDX"});
  return !column && scheme == "explicit" ? 1 : column;
}

// Arithmetic on a map, such as a change of unit, turns UNSEEN into another huge value.
void check_no_extreme_value(const SkyMap& map) {
  constexpr double kMinExtreme = 1e12;
  constexpr double kMinRatioToOthers = 1e8;
  constexpr double kMaxSpread = 1e4;  // among the extreme values, after smoothing or averaging
  const auto get_magnitude = [](double value) { return value == kUnseen ? 0 : std::abs(value); };
  const auto largest = std::ranges::max_element(map.values, {}, get_magnitude);
  const double magnitude = get_magnitude(*largest);
  if (magnitude < kMinExtreme) return;
  double other = 0;
  for (const double value : map.values) {
    if (get_magnitude(value) < magnitude / kMaxSpread) {
      other = std::max(other, get_magnitude(value));
    }
  }
  require(
      other == 0 || magnitude < kMinRatioToOthers * other,
      "{}: RING pixel {} holds {:.5g}, but ordinary pixels reach only {:.3g}; if that was UNSEEN "
      "before the map was scaled, set it to UNSEEN or NaN again",
      map.source, largest - map.values.begin(), *largest, other);
}

void read_values(const FitsReader& file, const std::vector<int>& columns, SkyMap& map) {
  const Index pixel_count = map.grid.pixel_count();
  const bool is_partial = columns.size() > 1;
  const bool nested = is_nested(file, map.grid);
  const double bad_value = file.read_number("BAD_DATA").value_or(kUnseen);
  map.values.assign(pixel_count, kUnseen);
  bool is_index_sequence = !is_partial && file.hdu().columns.size() > 1;
  std::vector<std::int32_t> indices;
  for_each_chunk(file, columns, [&](Index first, const ColumnChunk& chunk) {
    indices.clear();
    for (const double first_value : chunk[0]) {
      const double pixel =
          is_partial ? first_value : static_cast<double>(first + std::ssize(indices));
      require(pixel >= 0 && pixel < static_cast<double>(pixel_count) && pixel == std::floor(pixel),
              "{}: lists pixel {}, which NSIDE {} lacks", map.source, pixel, map.grid.nside);
      indices.push_back(static_cast<std::int32_t>(pixel));
      is_index_sequence = is_index_sequence && first_value == pixel;
    }
    if (nested) map.grid.nested_to_ring(indices);
    for (std::size_t i = 0; i < indices.size(); ++i) {
      const double value = chunk.back()[i];
      if (!is_defined(value) || static_cast<float>(value) == static_cast<float>(bad_value)) {
        continue;
      }
      require(map.values[indices[i]] == kUnseen, "{}: lists pixel {} twice", map.source,
              chunk[0][i]);
      map.values[indices[i]] = value;
    }
  });
  require(!is_index_sequence,
          "{}: its first column, {}, seems to hold pixel numbers; call it PIXEL", map.source,
          file.get_column_name(1));
  check_no_extreme_value(map);
}

SkyMap read_array(const SkyMapArray& array, const std::string& source) {
  const Index size = array.values.size();
  const double nside = std::max(1.0, std::round(std::sqrt(size / 12)));
  SkyMap map{.grid = make_sphere(nside, array.frame, array.is_nested, source),
             .unit = array.values.unit,
             .source = source};
  require(size == map.grid.pixel_count(),
          "{}: is not a HEALPix map: it has {} values, not 12 Nside^2", source, size);
  map.values.resize(size);
  array.values.read(0, std::span(map.values));
  if (array.is_nested) {
    auto nested_pixels =
        std::views::iota(0, static_cast<int>(size)) | std::ranges::to<std::vector>();
    map.grid.ring_to_nested(nested_pixels);
    const UninitialisedVector<double> nested = map.values;
    for (Index i = 0; i < size; ++i) map.values[i] = nested[nested_pixels[i]];
  }
  std::ranges::replace_if(map.values, std::not_fn(is_defined), kUnseen);
  check_no_extreme_value(map);
  return map;
}

}  // namespace

bool select_healpix_table(FitsReader& file) {
  return file.select_table_by_keyword({"PIXTYPE", "ORDERING", "NSIDE"});
}

// Selects the map's table, and returns its column of values. `part` is empty, or a table's name, or
// a column's name or number.
static int select_map_column(FitsReader& file, std::string table, std::string part) {
  const std::string& path = file.path();
  if (table.empty() && !part.empty() && !parse_number<int>(part) && file.select_table(part)) {
    table = std::exchange(part, "");
  }
  require(table.empty() || file.select_table(table), "{}: has no table {}, but holds {}", path,
          table, file.describe_contents());
  require((!table.empty() || select_healpix_table(file) || file.select_table()) &&
              !file.hdu().columns.empty() && !file.find_column({"RING"}),
          "{}: is not a HEALPix map: it holds {}", path, file.describe_contents());
  const std::optional<int> index = find_index_column(file);
  require(!index || file.hdu().columns.size() > 1, "{}: lists pixels but no values", path);
  if (part.empty()) return index == 1 ? 2 : 1;
  const int column = file.find_column({part}).value_or(parse_number<int>(part).value_or(0));
  require(column >= 1 && column <= std::ssize(file.hdu().columns) && column != index,
          "{}: has no column of values {}; give a name, or a number from 1, among {}", path, part,
          abbreviate_list(file.hdu().columns));
  return column;
}

std::string read_map_column_name(const SkyMapInput& input, const std::string& table) {
  if (input.arrays) return input.arrays->q.is_absent() ? "SIGNAL" : "I";
  const auto [path, part] = split_file_part(input.name);
  FitsReader file(path);
  return file.get_column_name(select_map_column(file, table, part));
}

static SkyMap read_map_column(const FitsReader& file, int values) {
  const std::string& path = file.path();
  const std::optional<int> index = find_index_column(file);
  const Index length = file.get_column_size(values);
  SkyMap map{
      read_healpix_grid(file, index ? 0 : std::max(1.0, std::round(std::sqrt(length / 12))))};
  map.source = path;
  map.unit = file.read_text(fmt::format("TUNIT{}", values)).value_or("");
  require(index || length == map.grid.pixel_count(),
          "{}: is not a HEALPix map: NSIDE {} needs {} values, but it has {}", path, map.grid.nside,
          map.grid.pixel_count(), length);
  require_memory(8.0 * static_cast<double>(map.grid.pixel_count()), path, "its map");
  read_values(file, index ? std::vector{*index, values} : std::vector{values}, map);
  return map;
}

SkyMap read_sky_map(const SkyMapInput& input, const std::string& table) {
  if (input.arrays) {
    require(table.empty(), "{}: `hdu` applies only to a file", input.name);
    return read_array(*input.arrays, input.name);
  }
  const auto [path, part] = split_file_part(input.name);
  FitsReader file(path);
  return read_map_column(file, select_map_column(file, table, part));
}

SkyMap read_stokes_map(const SkyMapInput& input, const std::string& table) {
  SkyMap map = read_sky_map(input, table);
  const auto take_values = [&](SkyMap component) {
    require_same_grid(component.grid, map.source, map.grid, map.source);
    require_same_unit(component.unit, map.source + "'s Q or U", map.unit, "its I");
    return std::move(component.values);
  };
  if (const auto& arrays = input.arrays) {
    if (arrays->q.is_absent()) return map;
    map.q = take_values(read_array({arrays->q, arrays->is_nested}, input.name));
    map.u = take_values(read_array({arrays->u, arrays->is_nested}, input.name));
    return map;
  }
  const auto [path, part] = split_file_part(input.name);
  FitsReader file(path);
  const int intensity = select_map_column(file, table, part);
  const auto has_prefix = [&](int column, std::string_view prefix) {
    return column <= std::ssize(file.hdu().columns) &&
           (to_lower_case(file.get_column_name(column)) + "_").starts_with(prefix);
  };
  if (!has_prefix(intensity + 1, "q_") || !has_prefix(intensity + 2, "u_")) return map;
  map.q = take_values(read_map_column(file, intensity + 1));
  map.u = take_values(read_map_column(file, intensity + 2));
  const double sign = read_u_sign(file);
  for (double& value : map.u) value *= value == kUnseen ? 1 : sign;
  return map;
}

SkyMap read_mask(const SkyMapInput& input) {
  constexpr double kMinMaskValue = -0.1;  // of a smoothed mask
  SkyMap mask = read_sky_map(input);
  for (const double value : mask.values) {
    require(value > kMinMaskValue || value == kUnseen, "{}: is not a mask: it holds {:.4g}",
            input.name, value);
  }
  return mask;
}

Record SkyMap::make_keywords() const {
  const Record polarisation{{"POLAR", true}, {"POLCCONV", std::string("COSMO")}};
  return Record{{"PIXTYPE", "HEALPIX"},
                {"INDXSCHM", "IMPLICIT"},
                {"OBJECT", "FULLSKY"},
                {"FIRSTPIX", Index{0}},
                {"LASTPIX", grid.pixel_count() - 1},
                {"BAD_DATA", kUnseen}} +
         grid.make_keywords() + (is_polarised() ? polarisation : Record());
}

void SkyMaps::write(const std::string& path, const Record& header) const {
  std::vector<FitsHdu> tables{make_healpix_table("SKYMAP", map)};
  for (const auto& [name, split] : splits) tables.emplace_back(make_healpix_table(name, split));
  if (!losses.empty()) tables.emplace_back(FitsTable{"LOSS", {{"LOSS", losses}}});
  write_fits(path, header, tables);
}

void require_comparable(const SkyMap& map, const HealpixGrid& grid, const std::string& unit,
                        const std::string& source) {
  require_same_grid(grid, source, map.grid, map.source);
  require_same_unit(unit, source, map.unit, map.source);
  require(std::ranges::any_of(map.values, is_defined), "{}: has no observed pixels", map.source);
}

SkyMap subtract_maps(const SkyMap& a, const SkyMap& b) {
  require_same_grid(a.grid, a.source, b.grid, b.source);
  require_same_unit(a.unit, a.source, b.unit, b.source);
  const auto subtract = [](UninitialisedVector<double> x, std::span<const double> y) {
    for (std::size_t i = 0; i < x.size(); ++i) {
      x[i] = x[i] == kUnseen || y[i] == kUnseen ? kUnseen : x[i] - y[i];
    }
    return x;
  };
  SkyMap result{
      .grid = a.grid, .values = subtract(a.values, b.values), .unit = a.unit, .source = a.source};
  if (a.is_polarised() && b.is_polarised()) {
    result.q = subtract(a.q, b.q);
    result.u = subtract(a.u, b.u);
  }
  return result;
}

SkyMap subtract_mean(SkyMap map) {
  const double mean = average_observed(map.values, std::identity());
  for (double& value : map.values) value -= value == kUnseen ? 0 : mean;
  return map;
}

SkyMap regress_out(SkyMap map, const SkyMap& regressor) {
  require_same_grid(map.grid, map.source, regressor.grid, regressor.source);
  SkyMap centred = regressor;
  for (std::size_t i = 0; i < map.values.size(); ++i) {
    if (map.values[i] == kUnseen || centred.values[i] == kUnseen) {
      map.values[i] = centred.values[i] = kUnseen;
    }
  }
  map = subtract_mean(std::move(map));
  centred = subtract_mean(std::move(centred));
  double dot_product = 0;
  double norm = 0;
  for (std::size_t i = 0; i < map.values.size(); ++i) {
    if (map.values[i] == kUnseen) continue;
    dot_product += map.values[i] * centred.values[i];
    norm += square(centred.values[i]);
  }
  for (std::size_t i = 0; norm > 0 && i < map.values.size(); ++i) {
    if (map.values[i] != kUnseen) map.values[i] -= dot_product / norm * centred.values[i];
  }
  return map;
}

double compute_rms(std::span<const double> values) {
  return std::sqrt(average_observed(values, square<double>));
}

}  // namespace skytape
