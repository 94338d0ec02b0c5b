#pragma once

// Checks that a model or a calibration is valid for a survey.

#include "io/safetensors.h"
#include "massmap/maps/lensing_maps.h"

namespace skytape {

// `depth` is the noise level of the model's input, times the pixel size.
void require_in_range(const TensorFile& model, const ShearMaps& survey, double depth);

// The first difference: "field size", "pixel size", "mask", "noise", or std::nullopt.
std::optional<std::string> find_survey_difference(const ShearMaps& a, const ShearMaps& b);

// For a model that is valid for only one survey.
void store_survey(const ShearMaps& survey, TensorFile& model);
void require_same_survey(const TensorFile& model, const ShearMaps& survey);

}  // namespace skytape
