#include "massmap/bounds/predictions.h"

#include <cmath>
#include <filesystem>

#include "io/file_format.h"
#include "io/fits/fits_reader.h"
#include "massmap/results/scores.h"
#include "ops/elementwise.h"

namespace skytape {
namespace {

constexpr const char* kMethod = "predictions";

std::string get_fingerprint(const MassMaps& predictions) {
  return predictions.lower.count > 0 ? "with bounds" : "without bounds";
}

// Bounds may be asymmetric about KAPPA, so the prediction is their midpoint. Without bounds every
// pixel starts from a half-width of one.
Prediction make_prediction(const MassMaps& maps, Index map, const Tensor& mask) {
  Context& context = mask.context();
  const Tensor kappa = upload_maps(context, maps.kappa, map);
  const Tensor centred = centre_on_observed(kappa, mask);
  if (maps.lower.count == 0) {
    const Tensor ones(context, kappa.shape());
    ones.fill(1);
    return {centred, ones};
  }
  const Tensor lower = upload_maps(context, maps.lower, map);
  const Tensor upper = upload_maps(context, maps.upper, map);
  return {centred + (0.5F * (upper + lower) - kappa), 0.5F * (upper - lower)};
}

// Where there is no MASK, the first map's NaNs are the mask. Masked values may be undefined.
void resolve_prediction_mask(MassMaps& maps, const std::string& path) {
  Cube& mask = maps.mask;
  if (mask.count == 0) {
    mask = Cube::zeros(1, maps.kappa.height, maps.kappa.width);
    std::ranges::transform(maps.kappa.get_map(0), mask.values.begin(),
                           [](float value) { return std::isnan(value) ? 0.0F : 1.0F; });
  }
  for (float& value : mask.values) value = value > 0 ? 1 : 0;
  require(std::ranges::max(mask.values) > 0, "{}: every pixel is masked", path);
  for (const auto& [name, cube] :
       {std::pair{"KAPPA", &maps.kappa}, {"LOWER", &maps.lower}, {"UPPER", &maps.upper}}) {
    for (Index i = 0; i < std::ssize(cube->values); ++i) {
      if (std::isfinite(cube->values[i])) continue;
      require(mask.values[i % mask.pixel_count()] == 0,
              "{}: {} holds values that are not finite in observed pixels", path, name);
      cube->values[i] = 0;
    }
  }
}

}  // namespace

MassMaps read_predictions(const KappaInput& input, std::optional<double> pixel_arcmin) {
  const std::string& path = input.name;
  KappaMaps estimates = read_kappa(input, pixel_arcmin, /*allow_nan=*/true);
  MassMaps maps{.geometry = estimates.geometry, .kappa = std::move(estimates.kappa)};
  const Cube& kappa = maps.kappa;
  std::optional<FitsReader> file;
  if (!input.arrays && std::filesystem::exists(path) && detect_format(path) == FileFormat::kFits) {
    file.emplace(path);
  }
  const KappaArrays arrays = input.arrays ? *input.arrays : KappaArrays();
  const auto read_image = [&](const std::string& name, const ArrayView& view, Index count) {
    if (file ? !file->select_image(name) : view.is_absent()) return Cube();
    Cube cube = file ? file->read_image() : view.read_cube(path + ": " + name);
    require(cube.count == count && cube.height == kappa.height && cube.width == kappa.width,
            "{}: {} does not match KAPPA: it is {} x {} x {}, expected {} x {} x {}", path, name,
            cube.width, cube.height, cube.count, kappa.width, kappa.height, count);
    return cube;
  };
  maps.lower = read_image("LOWER", arrays.lower, kappa.count);
  maps.upper = read_image("UPPER", arrays.upper, kappa.count);
  maps.mask = read_image("MASK", arrays.mask, 1);
  resolve_prediction_mask(maps, path);
  require(maps.lower.count == maps.upper.count, "{}: has only one of LOWER and UPPER", path);
  require(std::ranges::equal(maps.lower.values, maps.upper.values, std::less_equal()),
          "{}: LOWER exceeds UPPER in some pixels", path);
  return maps;
}

CalibrationResult calibrate_predictions(const MassMaps& predictions, const KappaDataset& truth,
                                        const CoverageOptions& guarantee,
                                        const Progress& progress) {
  const Cube& kappa = predictions.kappa;
  require(truth.count() == kappa.count && truth.height() >= kappa.height &&
              truth.width() >= kappa.width,
          "{}: its {} maps of {} x {} are not the truth of {} predictions of {} x {}",
          truth.source(), truth.count(), truth.width(), truth.height(), kappa.count, kappa.width,
          kappa.height);
  Cube true_map = Cube::zeros(1, truth.height(), truth.width());
  Context host;
  const Tensor mask = upload_maps(host, predictions.mask);
  CalibrationRun run(host,
                     {.guarantee = guarantee,
                      .map_count = kappa.count,
                      .draw_count = kappa.count,
                      .method = kMethod,
                      .fingerprint = get_fingerprint(predictions),
                      .survey = {.sigma = predictions.mask, .geometry = predictions.geometry}});
  run.start();
  for (Index map = 0; map < kappa.count; ++map) {
    truth.read(map, true_map.values);
    run.add(make_prediction(predictions, map, mask),
            extract_true_field(upload_maps(host, true_map), mask));
    progress("calibrating", map + 1, kappa.count);
  }
  return run.finish();
}

MassMaps apply_calibration(const MassMaps& predictions, const std::string& source,
                           const Calibration& calibration) {
  require(calibration.method != kMethod || calibration.fingerprint == get_fingerprint(predictions),
          "{}: was made for predictions {}, but {} comes {} (LOWER and UPPER)", calibration.source,
          calibration.fingerprint, source, get_fingerprint(predictions));
  calibration.require_compatible(
      kMethod, get_fingerprint(predictions),
      {.source = source, .sigma = predictions.mask, .geometry = predictions.geometry});
  MassMaps maps{.geometry = predictions.geometry, .mask = predictions.mask};
  maps.kappa.is_stacked = predictions.kappa.is_stacked;
  Context host;
  const Tensor mask = upload_maps(host, maps.mask);
  for (Index map = 0; map < predictions.kappa.count; ++map) {
    const Bounds bounds = calibration.compute_bounds(make_prediction(predictions, map, mask));
    maps.append(maps.kappa,
                centre_on_observed(upload_maps(host, predictions.kappa, map), mask).read());
    maps.append(maps.lower, bounds.lower.read());
    maps.append(maps.upper, bounds.upper.read());
  }
  return maps;
}

}  // namespace skytape
