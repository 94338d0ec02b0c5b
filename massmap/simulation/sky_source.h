#pragma once

#include <optional>

#include "base/random.h"
#include "massmap/maps/kappa_dataset.h"
#include "massmap/simulation/mocks.h"
#include "ops/noise_functors.h"

namespace skytape {

struct SkyBatch {
  std::string source;  // for messages
  Tensor kappa;        // [n, height, width]
  std::vector<double> pixel_arcmin;
};

// True convergence maps to train or calibrate on: the user's, or else mocks.
struct SkySource {
  std::optional<KappaDataset> files;
  Index first = 0, count = 0;  // the range of the files' maps to use
  // Mocks cycle through these, or use draw_sky if there are none.
  std::vector<std::shared_ptr<const MockSky>> skies;
  Interval pixel_arcmin{};      // of mocks
  Index height = 0, width = 0;  // of mocks

  // Mocks larger than the survey's field, since mass outside it also contributes shear.
  static SkySource make_padded_mocks(const ShearMaps& survey);
  static SkySource from_dataset(const KappaDataset& files) { return {files, 0, files.count()}; }

  void add_spectrum(const PowerSpectrum& spectrum) {
    skies.push_back(std::make_shared<MockSky>(make_matching_sky(spectrum)));
  }

  // The maps of consecutive indices. The files' maps are permuted in each epoch.
  SkyBatch draw(Context& context, Index first_index, Index map_count, Random random) const;

 private:
  std::vector<float> read_map(Index index, Random random) const;
};

}  // namespace skytape
