#pragma once

#include <string>

namespace skytape {

// The main function of the program with this name.
int run_program(const std::string& name, const std::string& description, int argc, char** argv);

}  // namespace skytape
