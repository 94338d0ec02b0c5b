#include "massmap/bounds/calibration_file.h"

#include <cmath>

#include "io/fits/fits_reader.h"
#include "io/fits/fits_writer.h"
#include "massmap/networks/model_range_check.h"

namespace skytape {
namespace {

constexpr Index kFormatVersion = 1;

}  // namespace

void Calibration::parse_file_keywords(const Record& header) {
  const auto get_text = [&](const std::string& keyword) {
    const auto card = std::ranges::find(header, keyword, &Record::value_type::first);
    require(card != header.end(), "{}: the keyword {} is missing", source, keyword);
    return to_exact_string(card->second);
  };
  const auto get_number = [&](const std::string& keyword) {
    const auto read_number = parse_fits_real(get_text(keyword));
    require(read_number.has_value(), "{}: keyword {} is '{}', not a number", source, keyword,
            get_text(keyword));
    return read_number.value_or(0);
  };
  require(get_number("CALFORM") <= kFormatVersion,
          "{}: has calibration format {}, but this Skytape reads up to {}", source,
          get_number("CALFORM"), kFormatVersion);
  guarantee = {get_number("ALPHA"), kConformalRules.parse(get_text("RULE"), source + ": RULE"),
               kAdjustments.parse(get_text("ADJUST"), source + ": ADJUST")};
  if (guarantee.rule == ConformalRule::kRcps) guarantee.delta = get_number("DELTA");
  require(guarantee.alpha > 0 && guarantee.alpha < 1, "{}: ALPHA must be between 0 and 1", source);
  map_count = std::lround(get_number("CALMAPS"));
  draw_count = std::lround(get_number("CALDRAWS"));
  method = get_text("METHOD");
  fingerprint = get_text("MODELID");
}

Calibration Calibration::read(const Input<Calibration>& input) {
  const std::string& path = input.name;
  if (input.arrays) {
    Calibration calibration = *input.arrays;
    calibration.source = calibration.survey.source = path;
    return calibration;
  }
  FitsReader file(path);
  const auto read_image = [&](const std::string& name) {
    require(file.select_image(name), "{}: is not a calibration: it has no image {}, but holds {}",
            path, name, file.describe_contents());
    Cube cube = file.read_image();
    require(cube.count == 1 &&
                std::ranges::all_of(cube.values, [](float x) { return std::isfinite(x); }),
            "{}: {} must be one map of finite values", path, name);
    return cube;
  };
  const Record header = file.read_keywords();
  Calibration calibration{.source = path, .adjustment = read_image("ADJUSTMENT")};
  calibration.parse_file_keywords(header);
  calibration.survey = {
      .source = path, .sigma = read_image("SIGMA"), .geometry = read_geometry(file)};
  require(calibration.survey.sigma.height == calibration.adjustment.height &&
              calibration.survey.sigma.width == calibration.adjustment.width,
          "{}: ADJUSTMENT and SIGMA must have one shape, but it holds {}", path,
          file.describe_contents());
  return calibration;
}

Bounds Calibration::compute_bounds(const Prediction& prediction) const {
  Context& context = prediction.centre.context();
  const Shape& shape = prediction.centre.shape();
  Bounds bounds{{context, shape}, {context, shape}};
  for_each(context, {shape[0], adjustment.pixel_count()},
           ApplyAdjustment{guarantee.adjust, Array(context, adjustment.values).data(),
                           prediction.centre.data(), prediction.half_width.data(),
                           bounds.lower.data(), bounds.upper.data()});
  return bounds;
}

Record Calibration::make_keywords() const {
  Record keywords{{"ALPHA", guarantee.alpha},
                  {"RULE", kConformalRules.get_name(guarantee.rule)},
                  {"ADJUST", kAdjustments.get_name(guarantee.adjust)},
                  {"CALMAPS", map_count},
                  {"CALDRAWS", draw_count}};
  if (guarantee.rule == ConformalRule::kRcps) keywords.emplace_back("DELTA", guarantee.delta);
  return keywords;
}

Record Calibration::make_summary() const {
  return {{"alpha", guarantee.alpha},
          {"rule", kConformalRules.get_name(guarantee.rule)},
          {"calibration_maps", map_count},
          {"calibration_draws", draw_count}};
}

Record Calibration::make_file_keywords() const {
  return Record{{"CALFORM", kFormatVersion}, {"METHOD", method}, {"MODELID", fingerprint}} +
         make_keywords();
}

void Calibration::write(const std::string& path, Record header) const {
  const Record own = make_file_keywords();
  std::erase_if(header, [&](const auto& card) { return std::ranges::contains(own, card); });
  const Record wcs = make_geometry_keywords(survey.geometry);
  write_fits(path, header + own,
             {FitsImage{"ADJUSTMENT", &adjustment, wcs}, FitsImage{"SIGMA", &survey.sigma, wcs}});
}

void Calibration::require_compatible(const std::string& other_method,
                                     const std::string& other_fingerprint,
                                     const ShearMaps& other_survey) const {
  constexpr std::string_view kHint = "make a new one with 's3train calibration'";
  require(method == other_method, "{}: was made for the method {}, not {}; {}", source, method,
          other_method, kHint);
  require(fingerprint == other_fingerprint,
          "{}: was made for another model, spectrum or setting of {}; {}", source, method, kHint);
  const auto difference = find_survey_difference(survey, other_survey);
  require(!difference, "{}: was made for another {} than that of {}; {}", source,
          difference.value_or(""), other_survey.source, kHint);
}

}  // namespace skytape
