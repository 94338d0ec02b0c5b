#include "massmap/simulation/sky_source.h"

#include <cmath>
#include <numeric>

#include "ops/fourier/fourier_filter.h"

namespace skytape {

SkySource SkySource::make_padded_mocks(const ShearMaps& survey) {
  const auto pad_size = [](Index field_size) {
    return find_fast_fft_size(field_size + std::clamp<Index>(field_size / 4, 48, 256), 8);
  };
  const auto arcmin = static_cast<float>(survey.geometry.pixel_arcmin);
  return {.pixel_arcmin = {arcmin, arcmin},
          .height = pad_size(survey.sigma.height),
          .width = pad_size(survey.sigma.width)};
}

std::vector<float> SkySource::read_map(Index index, Random random) const {
  const Random epoch = random.make_stream(index / count);
  Index stride = 1 + epoch.uniform_int(0, count);
  while (std::gcd(stride, count) != 1) ++stride;
  std::vector<float> kappa = make_huge_page_zeros<float>(files->height() * files->width());
  files->read(first + (epoch.uniform_int(1, count) + index % count * stride) % count, kappa);
  return kappa;
}

SkyBatch SkySource::draw(Context& context, Index first_index, Index map_count,
                         Random random) const {
  if (files) {
    const Tensor kappa(context, {map_count, files->height(), files->width()});
    for (Index i = 0; i < map_count; ++i) {
      kappa.slice_items(i, 1).write(read_map(first_index + i, random));
    }
    return {files->source(), kappa, std::vector(map_count, files->pixel_arcmin())};
  }
  std::vector<MockDraw> draws;
  std::vector<double> pixel_sizes;
  for (Index index = first_index; index < first_index + map_count; ++index) {
    const Random draw = random.make_stream(index);
    // Small pixel sizes are oversampled, since such maps contain fewer haloes.
    pixel_sizes.push_back(pixel_arcmin.low * std::pow(pixel_arcmin.high / pixel_arcmin.low,
                                                      std::pow(draw.uniform(-1), 1.5)));
    draws.push_back(
        {skies.empty() ? std::make_shared<MockSky>(draw_sky(draw)) : skies[index % skies.size()],
         pixel_sizes.back(), draw});
  }
  return {"the mock maps", draw_mocks(context, draws, height, width), pixel_sizes};
}

}  // namespace skytape
