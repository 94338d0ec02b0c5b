#include "massmap/maps/lensing_maps.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "io/file_format.h"
#include "io/file_part.h"
#include "io/fits/fits_reader.h"
#include "io/fits/fits_writer.h"
#include "io/system/free_memory.h"
#include "massmap/maps/kappa_reader.h"
#include "massmap/maps/shear_check.h"

namespace skytape {
namespace {

Cube read_maps(const FitsReader& file) {
  const auto& axes = file.hdu().axes;
  if (axes.size() >= 2) require_map_size(axes[1], axes[0], file.path());
  return file.read_image();
}

// A pixel that is undefined in any map is masked in all. So is one with HEALPix's UNSEEN.
void resolve_mask(ShearMaps& shear) {
  const auto is_defined = [](float value) { return std::abs(value) < 1e29F; };
  std::vector<float>& sigma = shear.sigma.values;
  for (float& value : sigma) {
    if (!is_defined(value)) value = 0;
    require(value >= 0, "{}: SIGMA holds the negative value {}", shear.source, value);
    require(value == 0 || value > 1e-12F,
            "{}: SIGMA holds {}, which is too small for shear noise; 0 masks a pixel", shear.source,
            value);
  }
  shear.placeholder_count = mask_placeholder_noise(shear);
  for (const Cube* component : {&shear.g1, &shear.g2}) {
    for (Index map = 0; map < component->count; ++map) {
      for (Index i = 0; i < component->pixel_count(); ++i) {
        const float value = component->values[map * component->pixel_count() + i];
        if (std::abs(value) < 9 + 20 * sigma[i] || sigma[i] == 0) continue;
        require(!is_defined(value),
                "{}: holds the shear {} with a noise of {}; give unobserved pixels NaN or a "
                "SIGMA of 0",
                shear.source, value, sigma[i]);
        sigma[i] = 0;
      }
    }
  }
  require(std::ranges::max(sigma) > 0, "{}: every pixel is masked", shear.source);
}

// 1 can mean observed or masked, so a MASK that differs from SIGMA's mask is ambiguous.
void require_redundant_mask(const Cube& mask, const ShearMaps& shear) {
  std::array<bool, 2> has_observed_pixel{};
  for (Index i = 0; i < std::min(mask.pixel_count(), shear.sigma.pixel_count()); ++i) {
    if (shear.sigma.values[i] > 0) has_observed_pixel[mask.values[i] > 0 ? 1 : 0] = true;
  }
  require(!has_observed_pixel[0] || !has_observed_pixel[1],
          "{}: its MASK differs from that of SIGMA; give unobserved pixels a SIGMA of 0",
          shear.source);
}

}  // namespace

void require_map_size(Index height, Index width, const std::string& source) {
  require(std::min(height, width) >= 1 && std::max(height, width) <= kMaxMapSize,
          "{}: a map of {} x {} pixels is outside the limits of 1 to {} per axis", source, width,
          height, kMaxMapSize);
}

bool is_catalogue(const std::string& path) {
  if (!split_file_part(path).part.empty()) return true;
  const FileFormat format = detect_format(path);
  if (format != FileFormat::kFits) {
    return format == FileFormat::kHdf5 || format == FileFormat::kText;
  }
  FitsReader file(path);
  return !file.select_image("G1") && file.select_table();
}

static ShearMaps read_shear_file(const std::string& path, std::optional<double> pixel_arcmin,
                                 Cube& mask) {
  const FileFormat format = detect_format(path);
  require(format == FileFormat::kFits,
          "{}: is {}, not a FITS file of shear maps; 's3data bin' makes one from a catalogue", path,
          kFileFormats.get_name(format));
  FitsReader file(path);
  const auto read_image = [&](const std::string& name) {
    require(file.select_image(name), "{}: is not a shear file: it has no image {}, but holds {}",
            path, name, file.describe_contents());
    return read_maps(file);
  };
  ShearMaps shear{.source = path, .g1 = read_image("G1")};
  shear.geometry = resolve_geometry(read_geometry(file), pixel_arcmin, path);
  for (const auto& [name, cube] : {std::pair{"G2", &shear.g2}, {"SIGMA", &shear.sigma}}) {
    *cube = read_image(name);
    const Geometry image_geometry =
        resolve_geometry(read_geometry(file), shear.geometry.pixel_arcmin, path + ": " + name);
    if (shear.geometry.wcs.empty()) shear.geometry.wcs = image_geometry.wcs;
  }
  if (file.select_image("MASK")) mask = read_maps(file);
  return shear;
}

static ShearMaps read_shear_arrays(const ShearArrays& arrays, const std::string& source,
                                   std::optional<double> pixel_arcmin) {
  ShearMaps shear{source, arrays.g1.read_cube(source + ": g1"),
                  arrays.g2.read_cube(source + ": g2"), arrays.sigma.read_cube(source + ": sigma")};
  require_map_size(shear.g1.height, shear.g1.width, source);
  shear.geometry =
      resolve_geometry(complete_geometry(arrays.geometry, shear.g1.height, shear.g1.width, source),
                       pixel_arcmin, source);
  return shear;
}

ShearMaps read_shear(const ShearInput& input, std::optional<double> pixel_arcmin) {
  Cube mask;
  ShearMaps shear = input.arrays ? read_shear_arrays(*input.arrays, input.name, pixel_arcmin)
                                 : read_shear_file(input.name, pixel_arcmin, mask);
  const auto format_shape = [](const Cube& cube, Index count) {
    return fmt::format("{} x {} x {}", cube.width, cube.height, count);
  };
  const std::string g1_shape = format_shape(shear.g1, shear.g1.count);
  const std::string g2_shape = format_shape(shear.g2, shear.g2.count);
  const std::string sigma_shape = format_shape(shear.sigma, shear.sigma.count);
  require(g2_shape == g1_shape && sigma_shape == format_shape(shear.g1, 1),
          "{}: G1 and G2 must have one shape and SIGMA be one map of that size, but they are {}, "
          "{} and {}",
          input.name, g1_shape, g2_shape, sigma_shape);
  shear.sigma.is_stacked = false;
  resolve_mask(shear);
  require_redundant_mask(mask, shear);
  check_noise_outliers(shear);
  check_shear_outliers(shear);
  return shear;
}

KappaMaps read_kappa(const KappaInput& input, std::optional<double> pixel_arcmin, bool allow_nan) {
  const std::string& path = input.name;
  const KappaFile file = open_kappa_file(input);
  KappaMaps maps{.source = path, .geometry = resolve_geometry(file.geometry, pixel_arcmin, path)};
  require_memory(
      4.0 * static_cast<double>(file.count) * static_cast<double>(file.height * file.width), path,
      "holding its maps");
  maps.kappa = Cube::zeros(file.count, file.height, file.width);
  maps.kappa.is_stacked = file.stacked;
  for (Index map = 0; map < file.count; ++map) {
    file.read_checked(map, maps.kappa.get_map(map), allow_nan);
  }
  return maps;
}

void ShearMaps::write(const std::string& path, const Record& header) const {
  const Record keywords = make_geometry_keywords(geometry);
  write_fits(path, header,
             {FitsImage{"G1", &g1, keywords}, FitsImage{"G2", &g2, keywords},
              FitsImage{"SIGMA", &sigma, keywords}});
}

void KappaMaps::write(const std::string& path, const Record& header) const {
  write_fits(path, header, {FitsImage{"KAPPA", &kappa, make_geometry_keywords(geometry)}});
}

Cube make_mask(const ShearMaps& shear) {
  Cube mask = shear.sigma;
  for (float& value : mask.values) value = value > 0 ? 1 : 0;
  return mask;
}

}  // namespace skytape
