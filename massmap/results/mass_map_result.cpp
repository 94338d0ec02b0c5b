#include "massmap/results/mass_map_result.h"

#include "io/fits/fits_writer.h"
#include "massmap/linear/shear_field.h"
#include "massmap/results/scores.h"

namespace skytape {

void MassMaps::set_shape(Cube& cube) const {
  cube.height = mask.height;
  cube.width = mask.width;
  cube.is_stacked = kappa.is_stacked;
  cube.count = std::ssize(cube.values) / mask.pixel_count();
}

void MassMaps::append(Cube& cube, std::span<const float> maps) const {
  cube.values.append_range(maps);
  set_shape(cube);
}

void MassMaps::write(const std::string& path, const Record& header) const {
  std::vector<FitsHdu> images;
  for (const auto& [name, cube] : list_images()) {
    if (cube->count > 0) {
      images.emplace_back(FitsImage{name, cube, make_geometry_keywords(geometry), cube == &mask});
    }
  }
  write_fits(path, header, images);
}

Record MassMaps::compute_scores(const KappaMaps& truth) const {
  Context host;
  Scores scores(host, mask);
  const Tensor observed = upload_maps(host, mask);
  for (Index map = 0; map < kappa.count; ++map) {
    const auto upload = [&](const Cube& cube) {
      return cube.count > 0 ? upload_maps(host, cube, map % cube.count) : Tensor();
    };
    scores.add(extract_true_field(upload(truth.kappa), observed), upload(kappa),
               {upload(lower), upload(upper)});
  }
  return scores.get_accuracy() + scores.get_coverage();
}

}  // namespace skytape
