#pragma once

#include <cstdint>
#include <string>

#include "io/array_view.h"

namespace skytape {

// CRC-32, which detects a changed input but is not cryptographic.
std::uint32_t compute_digest(std::string_view bytes, std::uint32_t initial_crc);
std::uint32_t compute_file_digest(const std::string& path);
std::uint32_t compute_digest(const ArrayView& array, std::uint32_t initial_crc);

}  // namespace skytape
