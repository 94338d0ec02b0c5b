#pragma once

#include <string>

#include "base/choices.h"

namespace skytape {

enum class FileFormat { kFits, kHdf5, kNpy, kSafetensors, kText };
inline constexpr Choices<FileFormat, 5> kFileFormats{
    {"FITS", "HDF5", "npy", "safetensors", "text"}};

// Detects the format from the content, not the name. Throws InputError for any other format.
FileFormat detect_format(const std::string& path);

}  // namespace skytape
