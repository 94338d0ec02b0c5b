#include "io/json.h"

#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "io/file_format.h"
#include "io/system/byte_stream.h"
#include "io/system/files.h"

namespace skytape {

using Json = nlohmann::ordered_json;

std::string to_json(const Record& record) {
  Json object = Json::object();
  for (const auto& member : record) {
    std::visit([&](const auto& value) { object[member.first] = value; }, member.second);
  }
  return object.dump(-1, ' ', true, Json::error_handler_t::replace);
}

std::string sanitise_utf8(const std::string& text) {
  return Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
}

bool is_json_file(const std::string& path) {
  return to_lower_case(path).ends_with(".json") ||
         (detect_format(path) == FileFormat::kText &&
          trim(ByteStream(path).read(4096), " \t\r\n\xEF\xBB\xBF").starts_with('{'));
}

std::string normalise_key(const std::string& name) {
  std::string key = to_lower_case(name);
  std::ranges::replace(key, '_', '-');
  return key.substr(key.starts_with("--") ? 2 : 0);
}

std::vector<Setting> read_settings(const std::string& path) {
  require(detect_format(path) == FileFormat::kText, "{}: is not a JSON file", path);
  std::set<std::string> keys;
  const auto check_event = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    require(depth <= 8, "{}: holds nested lists or objects", path);
    if (event == Json::parse_event_t::key && depth == 1) {
      const auto name = parsed.get<std::string>();
      require(keys.insert(normalise_key(name)).second, "{}: sets '{}' twice", path, name);
    }
    return true;
  };
  Json object;
  try {
    object = Json::parse(read_file(path), check_event, true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    reject("{}: is not valid JSON: {}", path, error.what());
  }
  require(object.is_object(), "{}: expected a JSON object, found {}", path, object.type_name());
  std::vector<Setting> settings;
  for (const auto& [name, member] : object.items()) {
    require(!member.is_object(), "{}: '{}' holds an object, not a value", path, name);
    Setting& setting = settings.emplace_back(Setting{name, {}});
    for (const Json& value : member) {  // a plain value iterates over itself
      require(value.is_primitive(), "{}: '{}' holds nested lists", path, name);
      // fmt writes 12.0 as 12, which also parses as an integer.
      setting.values.push_back(value.is_string()         ? value.get<std::string>()
                               : value.is_number_float() ? fmt::format("{}", value.get<double>())
                                                         : value.dump());
    }
  }
  return settings;
}

JsonMembers parse_json_members(const std::string& text, const std::string& source) {
  const auto check_depth = [&](int depth, Json::parse_event_t /*event*/, const Json& /*parsed*/) {
    require(depth <= 16, "{} is nested too deeply", source);
    return true;
  };
  const Json parsed = Json::parse(text, check_depth, /*allow_exceptions=*/false);
  require(parsed.is_structured(), "{} is not a JSON list or object", source);
  JsonMembers members;
  for (const auto& [key, value] : parsed.items()) {
    if (value.is_null()) continue;
    members.emplace_back(key, value.is_string() ? value.get<std::string>() : value.dump());
  }
  return members;
}

}  // namespace skytape
