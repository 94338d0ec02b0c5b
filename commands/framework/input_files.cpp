#include "commands/framework/input_files.h"

#include <filesystem>

#include "io/file_format.h"
#include "io/file_part.h"
#include "io/hdf5/hdf5_reader.h"
#include "io/json.h"
#include "mapmaking/tod/tod_reader.h"

namespace skytape {
namespace {

// An unreadable or malformed file has no settings; the command reports it when it reads the file.
std::vector<Setting> read_settings_if_json(const std::string& path) try {
  return is_json_file(path) ? read_settings(path) : std::vector<Setting>();
} catch (const InputError&) {
  return {};
}

bool is_hdf5_file(const std::string& path) try {
  return detect_format(path) == FileFormat::kHdf5;
} catch (const InputError&) {
  return false;
}

std::vector<std::string> list_volume_files(const std::filesystem::path& path) try {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) return {};
  return list_hdf5_files(path);
} catch (const InputError&) {
  return {};
}

}  // namespace

std::vector<std::string> list_named_files(const Option& option) {
  const std::optional<Value> value = option.get_value();
  if (!value || !std::holds_alternative<std::string>(*value)) return {};
  std::vector<std::string> paths;
  for (const std::string& text : option.texts) {
    paths.push_back(split_file_part(text).path);
    if (option.name == "--config") continue;  // its settings have become options
    if (option.is_positional()) paths.append_range(list_volume_files(text));
    for (const Setting& setting : read_settings_if_json(text)) {
      for (const std::string& name : setting.values) {
        paths.push_back(std::filesystem::path(text).parent_path() / name);
      }
    }
  }
  return paths;
}

void require_not_input(const Options& options, const std::string& output_path) {
  std::error_code ignored;
  if (!std::filesystem::exists(output_path, ignored)) return;
  const bool may_be_linked = is_hdf5_file(output_path);
  for (const Option& option : options.items()) {
    const bool is_choice = option.value_name.contains('|');
    if (option.is_output() || is_choice) continue;
    std::vector<std::string> paths = list_named_files(option);
    for (const std::string& path : std::vector(paths)) {
      if (may_be_linked && is_hdf5_file(path)) {
        paths.append_range(Hdf5Reader(path).list_data_files());
      }
    }
    for (const std::string& text : option.texts) {
      paths.push_back(text + "/index.sqlite");  // TOAST's
    }
    for (const std::string& path : paths) {
      require(!std::filesystem::equivalent(path, output_path, ignored),
              "{}: is an input, through `{}`, which the output would replace; choose another name",
              output_path, option.get_parameter_name());
    }
  }
}

}  // namespace skytape
