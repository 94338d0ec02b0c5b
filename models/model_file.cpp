#include "models/model_file.h"

#include <cmath>
#include <ranges>

#include "base/text.h"

namespace skytape {
namespace {

constexpr Index kFormatVersion = 1;

}  // namespace

TensorFile make_model_file(const std::string& kind) {
  return {"", {{"skytape_format", std::to_string(kFormatVersion)}, {"kind", kind}}, {}};
}

void store_parameters(const Parameters& parameters, TensorFile& file) {
  for (const auto& [i, spec] : std::views::enumerate(parameters.specs())) {
    file.tensors[spec.name] = {{spec.shape.begin(), spec.shape.end()}, parameters[i].read()};
  }
}

void require_model_kind(const TensorFile& file, const std::string& kind) {
  const Index version = parse_metadata<Index>(file, "skytape_format")[0];
  require(version <= kFormatVersion, "{}: has model format {}, but this Skytape reads up to {}",
          file.source, version, kFormatVersion);
  require(get_metadata(file, "kind") == kind,
          "{}: holds a model of the kind '{}', but '{}' is needed", file.source,
          get_metadata(file, "kind"), kind);
}

Parameters load_parameters(Context& context, const TensorFile& file,
                           std::vector<ParameterSpec> specs) {
  for (const ParameterSpec& spec : specs) {
    const auto entry = file.tensors.find(spec.name);
    require(entry != file.tensors.end(), "{}: tensor {} is missing", file.source, spec.name);
    const StoredTensor& tensor = entry->second;
    require(std::ranges::equal(tensor.shape, spec.shape),
            "{}: tensor {} is [{}], but the architecture needs {}", file.source, spec.name,
            join(tensor.shape, ", "), spec.shape);
    require(std::ranges::all_of(tensor.values, [](float value) { return std::isfinite(value); }),
            "{}: tensor {} holds values that are not finite", file.source, spec.name);
  }
  for (ParameterSpec& spec : specs) spec.initial_rms = 0;
  Parameters parameters(context, std::move(specs), Random(0));
  for (const auto& [i, spec] : std::views::enumerate(parameters.specs())) {
    parameters[i].write(file.tensors.at(spec.name).values);
  }
  return parameters;
}

const std::string& get_metadata(const TensorFile& file, const std::string& key) {
  const auto entry = file.metadata.find(key);
  require(entry != file.metadata.end(), "{}: is not a Skytape model: its metadata lacks '{}'",
          file.source, key);
  return entry->second;
}

template <class Number>
std::vector<Number> parse_metadata(const TensorFile& file, const std::string& key, Index count) {
  const std::string& text = get_metadata(file, key);
  std::vector<Number> numbers;
  for (const std::string_view token : split(text, ",")) {
    numbers.push_back(parse_number<Number>(token).value_or(0));
  }
  const auto is_in_range = [](Number number) { return number > 0 && number < 1'000'000'000; };
  require(!numbers.empty() && (count == 0 || std::ssize(numbers) == count) &&
              std::ranges::all_of(numbers, is_in_range),
          "{}: the metadata '{}' has the invalid value '{}'", file.source, key, text);
  return numbers;
}

template std::vector<Index> parse_metadata(const TensorFile&, const std::string&, Index);
template std::vector<float> parse_metadata(const TensorFile&, const std::string&, Index);

}  // namespace skytape
