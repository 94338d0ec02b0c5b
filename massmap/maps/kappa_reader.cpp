#include "massmap/maps/kappa_reader.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>

#include "io/file_format.h"
#include "io/file_part.h"
#include "io/fits/fits_reader.h"
#include "io/npy_reader.h"

namespace skytape {
namespace {

// The slowest axis comes first. Networks' data often has a channel axis of one, which is dropped.
KappaFile make_kappa_file(const std::string& source, const std::vector<Index>& shape) {
  std::vector<Index> dimensions = shape;
  if (dimensions.size() == 4 && dimensions[1] == 1) dimensions.erase(dimensions.begin() + 1);
  if (dimensions.size() >= 3 && dimensions.back() == 1) dimensions.pop_back();
  require((dimensions.size() == 2 || dimensions.size() == 3) && std::ranges::min(dimensions) > 0,
          "{}: holds an array of shape ({}), but a map or a cube of maps is expected", source,
          join(shape, ", "));
  const bool stacked = dimensions.size() == 3;
  const KappaFile file{source, stacked ? dimensions[0] : 1, dimensions[stacked ? 1 : 0],
                       dimensions.back(), stacked};
  require_map_size(file.height, file.width, source);
  return file;
}

// Selects by name, or else the only image, or a primary image with auxiliary extensions.
bool select_kappa(FitsReader& file) {
  if (file.select_image("KAPPA") || file.select_image("CONVERGENCE")) return true;
  const auto image_count =
      std::ranges::count_if(file.hdus(), [](const auto& hdu) { return !hdu.axes.empty(); });
  const FitsReader::Hdu& primary = file.hdus()[0];
  const bool is_primary = !primary.axes.empty() &&
                          (primary.name.empty() || equals_ignore_case(primary.name, "PRIMARY"));
  return !file.select_image("G1") && file.select_image() && (image_count == 1 || is_primary);
}

KappaFile open_fits(const std::string& source, const std::string& path,
                    const std::string& selector) {
  const auto reader = std::make_shared<FitsReader>(path);
  require(selector.empty() ? select_kappa(*reader) : reader->select_image(selector),
          "{0}: is not a convergence file: it has no image {1}, but holds {2}; choose one with "
          "{0}:NAME",
          path, selector.empty() ? "KAPPA" : selector, reader->describe_contents());
  KappaFile file =
      make_kappa_file(source, {reader->hdu().axes.rbegin(), reader->hdu().axes.rend()});
  file.geometry = read_geometry(*reader);
  file.read = [reader](Index map, std::span<float> kappa) {
    reader->read_pixels(map * std::ssize(kappa), kappa);
  };
  return file;
}

KappaFile open_array(const KappaInput& input) {
  KappaFile file = make_kappa_file(input.name, input.arrays->kappa.shape);
  file.geometry = complete_geometry(input.arrays->geometry, file.height, file.width, input.name);
  file.read = [arrays = input.arrays](Index map, std::span<float> kappa) {
    arrays->kappa.read(map * std::ssize(kappa), kappa);
  };
  return file;
}

KappaFile open_npy(const std::string& path) {
  const auto reader = std::make_shared<NpyReader>(path);
  KappaFile file = make_kappa_file(path, reader->shape());
  require(!reader->is_fortran_order() || file.count == 1,
          "{}: is in Fortran order, which spreads each map over the whole file; save "
          "numpy.ascontiguousarray(maps) instead",
          path);
  file.read = [reader, height = file.height, width = file.width](Index map,
                                                                 std::span<float> kappa) {
    reader->read(map * std::ssize(kappa), kappa);
    if (!reader->is_fortran_order()) return;
    const std::vector<float> column_major(kappa.begin(), kappa.end());
    for (Index y = 0; y < height; ++y) {
      for (Index x = 0; x < width; ++x) kappa[y * width + x] = column_major[x * height + y];
    }
  };
  return file;
}

double read_pixel_arcmin(const Hdf5Reader& reader, const std::string& dataset) {
  auto attributes = reader.read_attributes(dataset);
  attributes.merge(reader.read_attributes("/"));
  for (const char* name : {"pixscale", "pixel_arcmin"}) {
    if (!attributes.contains(name)) continue;
    const double arcmin = parse_number<double>(attributes[name]).value_or(0);
    require_pixel_size(arcmin, fmt::format("{}: the attribute {}", reader.path(), name));
    return arcmin;
  }
  return 0;
}

KappaFile open_hdf5(const std::string& source, const std::string& path,
                    const std::string& selector) {
  const auto reader = std::make_shared<Hdf5Reader>(path);
  const auto arrays = find_kappa_arrays(*reader, selector);
  require(
      !arrays.empty(),
      "{0}: is not a convergence file: it has no maps called kappa{1}, but holds {2}; choose an "
      "array with {0}:NAME",
      reader->path(), selector.empty() ? "" : " in " + selector, reader->describe_contents());
  KappaFile file = make_kappa_file(source, arrays[0].shape);
  file.geometry.pixel_arcmin = read_pixel_arcmin(*reader, arrays[0].name);
  for (const auto& array : arrays) {
    require(array.shape == arrays[0].shape &&
                read_pixel_arcmin(*reader, array.name) == file.geometry.pixel_arcmin,
            "{0}: {1} and {2} differ in shape or pixel size; choose one, as {0}:{1}", path,
            arrays[0].name, array.name);
  }
  file.read = [reader, arrays, maps_per_array = file.count](Index map, std::span<float> kappa) {
    const auto& array = arrays[map / maps_per_array];
    const Index entry_count =
        array.shape[0] / maps_per_array;  // the rows of a map, or one layer of a cube
    std::vector<char> bytes(kappa.size() * array.element_bytes);
    reader->read(array, map % maps_per_array * entry_count, entry_count, bytes.data());
    decode_numbers(array.fields[0].type, bytes.data(), array.element_bytes, kappa);
  };
  file.count *= std::ssize(arrays);
  file.stacked = file.stacked || file.count > 1;
  return file;
}

}  // namespace

std::vector<Hdf5Reader::Dataset> find_kappa_arrays(const Hdf5Reader& reader,
                                                   const std::string& selector) {
  std::vector<Hdf5Reader::Dataset> arrays;
  std::vector<Hdf5Reader::Dataset> kappa_datasets;
  for (const auto& dataset : reader.datasets()) {
    const bool is_in_group = selector.empty() || (dataset.name + "/").starts_with(selector + "/");
    const bool is_numeric = !dataset.is_compound() && dataset.fields[0].type.is_supported();
    if (!is_in_group || !is_numeric || dataset.shape.size() < 2) continue;
    arrays.push_back(dataset);
    if (to_lower_case("/" + dataset.name).ends_with("/kappa")) kappa_datasets.push_back(dataset);
  }
  std::ranges::sort(kappa_datasets, [](const auto& a, const auto& b) {
    return strverscmp(a.name.c_str(), b.name.c_str()) < 0;  // map2 before map10
  });
  return arrays.size() == 1 ? arrays : kappa_datasets;
}

void KappaFile::read_checked(Index map, std::span<float> kappa, bool allow_nan) const {
  read(map, kappa);
  float extreme = 0;
  for (const float value : kappa) {
    require(std::abs(value) < 1e12F || (allow_nan && std::isnan(value)),
            "{}: map {} of {} holds values that are not finite, or beyond 10^12", source, map + 1,
            count);
    if (std::abs(value) > std::abs(extreme)) extreme = value;
  }
  const auto is_comparable = [&](float value) {
    return value != extreme && 10 * std::abs(value) > std::abs(extreme);
  };
  require(std::abs(extreme) < 99 || std::ranges::any_of(kappa, is_comparable),
          "{}: map {} of {} holds the placeholder {}", source, map + 1, count, extreme);
}

KappaFile open_kappa_file(const KappaInput& input) {
  const std::string& source = input.name;
  if (input.arrays) return open_array(input);
  if (const auto [path, selector] = split_file_part(source); path != source) {
    if (detect_format(path) == FileFormat::kFits) return open_fits(source, path, selector);
    require(detect_format(path) == FileFormat::kHdf5, "{}: FILE:NAME applies only to FITS and HDF5",
            source);
    return open_hdf5(source, path, selector);
  }
  switch (const FileFormat format = detect_format(source)) {
    case FileFormat::kFits:
      return open_fits(source, source, "");
    case FileFormat::kHdf5:
      return open_hdf5(source, source, "");
    case FileFormat::kNpy:
      return open_npy(source);
    default:
      reject("{}: is not a convergence file: it is {}, not FITS, HDF5 or npy", source,
             kFileFormats.get_name(format));
  }
}

}  // namespace skytape
