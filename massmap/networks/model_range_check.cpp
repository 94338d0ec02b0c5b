#include "massmap/networks/model_range_check.h"

#include <cmath>

#include "base/error.h"
#include "models/valid_range.h"

namespace skytape {
namespace {

std::string format_training_hint(const TensorFile& model) {
  const std::string_view kind = get_metadata(model, "kind");
  return fmt::format(
      "train one with 's3train {} --like SHEAR.fits -o model.safetensors' and pass it with {}, or "
      "use `method` wiener",
      kind == "residual-denoiser" ? "denoiser `residual`" : kind,
      kind == "variance" ? "`variance_model`" : "`model`");
}

}  // namespace

void require_in_range(const TensorFile& model, const ShearMaps& survey, double depth) {
  const ValidRange range = ValidRange::read(model);
  const double arcmin = survey.geometry.pixel_arcmin;
  require(range.pixel_size.contains(arcmin),
          "{}: has pixels of {:.3g}', but {} is valid from {:.3g}' to {:.3g}'; {}", survey.source,
          arcmin, model.source, range.pixel_size.low, range.pixel_size.high,
          format_training_hint(model));
  require(range.depth.contains(depth),
          "{}: has a noise level of {:.3g}, but at this pixel size {} is valid from {:.3g} to "
          "{:.3g}; {}",
          survey.source, depth / arcmin, model.source, range.depth.low / arcmin,
          range.depth.high / arcmin, format_training_hint(model));
}

std::optional<std::string> find_survey_difference(const ShearMaps& a, const ShearMaps& b) {
  const auto is_close = [](double x, double y) { return std::abs(x - y) <= 1e-4 * x; };
  const auto has_same_mask = [](float x, float y) { return (x > 0) == (y > 0); };
  if (a.sigma.height != b.sigma.height || a.sigma.width != b.sigma.width) return "field size";
  if (!is_close(a.geometry.pixel_arcmin, b.geometry.pixel_arcmin)) return "pixel size";
  if (!std::ranges::equal(a.sigma.values, b.sigma.values, has_same_mask)) return "mask";
  if (!std::ranges::equal(a.sigma.values, b.sigma.values, is_close)) return "noise";
  return std::nullopt;
}

void store_survey(const ShearMaps& survey, TensorFile& model) {
  model.tensors["sigma"] = {{survey.sigma.height, survey.sigma.width}, survey.sigma.values};
  model.metadata["pixel_size"] = fmt::format("{}", survey.geometry.pixel_arcmin);
}

void require_same_survey(const TensorFile& model, const ShearMaps& survey) {
  const auto found = model.tensors.find("sigma");
  require(found != model.tensors.end() && found->second.shape.size() == 2,
          "{}: tensor sigma is missing", model.source);
  const StoredTensor& sigma = found->second;
  const auto difference =
      find_survey_difference(survey, {.sigma = {1, sigma.shape[0], sigma.shape[1], sigma.values},
                                      .geometry = {parse_metadata<float>(model, "pixel_size")[0]}});
  require(!difference, "{}: was trained for another {} than that of {}; {}", model.source,
          difference.value_or(""), survey.source, format_training_hint(model));
}

}  // namespace skytape
