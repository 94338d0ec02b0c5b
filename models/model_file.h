#pragma once

// Saves and loads parameters and model metadata as safetensors files.

#include <string>
#include <vector>

#include "autograd/parameters.h"
#include "io/safetensors.h"

namespace skytape {

TensorFile make_model_file(const std::string& kind);
void store_parameters(const Parameters& parameters, TensorFile& file);

// Throws InputError for another model kind or a newer format version.
void require_model_kind(const TensorFile& file, const std::string& kind);

// Checks names, shapes and values before it allocates anything.
Parameters load_parameters(Context& context, const TensorFile& file,
                           std::vector<ParameterSpec> specs);

const std::string& get_metadata(const TensorFile& file, const std::string& key);

// A comma-separated list of positive numbers; of any length if `count` is zero.
template <class Number>
std::vector<Number> parse_metadata(const TensorFile& file, const std::string& key, Index count = 1);

}  // namespace skytape
