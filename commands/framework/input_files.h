#pragma once

#include <string>
#include <vector>

#include "commands/framework/options.h"

namespace skytape {

// The paths that an option's values may name: directly, as FILE:NAME, in a directory of
// time-ordered data, or inside a JSON list of files. Some may not exist.
std::vector<std::string> list_named_files(const Option& option);

// Throws InputError if `output_path` is a file that the command reads, under any name or link.
void require_not_input(const Options& options, const std::string& output_path);

}  // namespace skytape
