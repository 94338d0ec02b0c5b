#pragma once

#include <string_view>

// Defines the function `name`, which returns the build-time contents of the file at `path`.
#define SKYTAPE_EMBED(name, path)                                               \
  asm(".pushsection .rodata\n"                                                  \
      "skytape_" #name "_begin: .incbin \"" path                                \
      "\"\n"                                                                    \
      "skytape_" #name                                                          \
      "_end:\n"                                                                 \
      ".popsection");                                                           \
  extern "C" [[gnu::visibility("hidden")]] const char skytape_##name##_begin[]; \
  extern "C" [[gnu::visibility("hidden")]] const char skytape_##name##_end[];   \
  static std::string_view name() { return {skytape_##name##_begin, skytape_##name##_end}; }
