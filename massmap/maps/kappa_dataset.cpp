#include "massmap/maps/kappa_dataset.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <mutex>
#include <set>

#include "base/error.h"
#include "massmap/maps/kappa_reader.h"

namespace skytape {

struct KappaDataset::State {
  // A training set can have more files than a process may hold open.
  const KappaFile& get_open_file(Index file) {
    KappaFile& slot = open_files[file % std::ssize(open_files)];
    if (slot.source != inputs[file].name || !slot.read) slot = open_kappa_file(inputs[file]);
    return slot;
  }

  std::vector<KappaInput> inputs;
  std::vector<Index> map_offsets{0};  // each file's first map index, then the total
  std::string source;
  Index height = 0, width = 0;
  double pixel_arcmin = 0;
  std::array<KappaFile, 16> open_files;
  std::mutex read_mutex;
};

KappaDataset::KappaDataset(const std::vector<KappaInput>& inputs,
                           std::optional<double> pixel_arcmin)
    : state_(std::make_shared<State>()) {
  require(!inputs.empty(), "no files of convergence maps are named");
  State& state = *state_;
  state.inputs = inputs;
  state.source = inputs.size() == 1
                     ? inputs[0].name
                     : fmt::format("{} and {} more", inputs[0].name, inputs.size() - 1);
  std::set<std::string> unique_paths;
  for (Index i = 0; i < std::ssize(inputs); ++i) {
    const KappaFile& file = state.get_open_file(i);
    pixel_arcmin = resolve_geometry(file.geometry, pixel_arcmin, file.source).pixel_arcmin;
    if (i == 0) {
      state.height = file.height;
      state.width = file.width;
      state.pixel_arcmin = *pixel_arcmin;
    }
    require(file.height == state.height && file.width == state.width,
            "{}: has maps of {} x {} pixels, but those of {} are {} x {}", file.source, file.width,
            file.height, inputs[0].name, state.width, state.height);
    state.map_offsets.push_back(state.map_offsets.back() + file.count);
    require(
        unique_paths.insert(std::filesystem::absolute(inputs[i].name).lexically_normal()).second,
        "{}: is named twice, but the maps must be independent", inputs[i].name);
  }
  // Validates a small dataset now, so that an invalid map cannot abort training hours later.
  constexpr Index kMaxScanPixelCount = Index{1} << 28;
  if (count() > kMaxScanPixelCount / (height() * width())) return;
  std::vector<float> kappa(height() * width());
  for (Index map = 0; map < count(); ++map) read(map, kappa);
}

const std::string& KappaDataset::source() const { return state_->source; }
Index KappaDataset::count() const { return state_->map_offsets.back(); }
Index KappaDataset::height() const { return state_->height; }
Index KappaDataset::width() const { return state_->width; }
double KappaDataset::pixel_arcmin() const { return state_->pixel_arcmin; }

void KappaDataset::read(Index map, std::span<float> kappa) const {
  require(map >= 0 && map < count() && std::ssize(kappa) == height() * width(),
          "{}: has {} maps of {} pixels, so no map {} of {}", source(), count(), height() * width(),
          map + 1, kappa.size());
  const std::vector<Index>& map_offsets = state_->map_offsets;
  const Index file = std::ranges::upper_bound(map_offsets, map) - map_offsets.begin() - 1;
  const std::scoped_lock lock(state_->read_mutex);
  state_->get_open_file(file).read_checked(map - map_offsets[file], kappa);
}

}  // namespace skytape
