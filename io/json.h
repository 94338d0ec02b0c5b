#pragma once

#include <string>
#include <vector>

#include "base/record.h"

namespace skytape {

// One JSON object on one line, in ASCII so that it also fits a FITS header.
std::string to_json(const Record& record);

// Replaces each invalid UTF-8 byte with U+FFFD.
std::string sanitise_utf8(const std::string& text);

struct Setting {
  std::string name;
  std::vector<std::string> values;  // as they would be typed on a command line
};

// Converts to lower case, replaces underscores with hyphens and strips a leading "--".
std::string normalise_key(const std::string& name);

// Whether the extension is .json or the text starts with a brace.
bool is_json_file(const std::string& path);

// A JSON object whose members are numbers, strings, booleans or lists of those.
std::vector<Setting> read_settings(const std::string& path);

// The non-null members of a JSON object or list, each with its key or index. A string is unquoted,
// and any other value stays JSON. `source` names the text in messages.
using JsonMembers = std::vector<std::pair<std::string, std::string>>;
JsonMembers parse_json_members(const std::string& text, const std::string& source);

}  // namespace skytape
