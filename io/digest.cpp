#include "io/digest.h"

#include <zlib.h>

#include <filesystem>

#include "io/system/shared_file.h"

namespace skytape {
namespace {

// Updates `crc` with `count` values, which read(first, chunk) supplies in chunks.
template <class T, class Read>
std::uint32_t digest_chunks(std::uint32_t crc, Index count, const Read& read) {
  constexpr Index kChunkSize = 1 << 16;
  std::vector<T> chunk;
  for (Index first = 0; first < count; first += kChunkSize) {
    chunk.resize(std::min(kChunkSize, count - first));
    read(first, std::span(chunk));
    crc = compute_digest({reinterpret_cast<const char*>(chunk.data()), chunk.size() * sizeof(T)},
                         crc);
  }
  return crc;
}

}  // namespace

// Given a null pointer, zlib would reset the CRC.
std::uint32_t compute_digest(std::string_view bytes, std::uint32_t initial_crc) {
  if (bytes.empty()) return initial_crc;
  return crc32_z(initial_crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::uint32_t compute_file_digest(const std::string& path) {
  const SharedFile file(path);
  return digest_chunks<char>(0, static_cast<Index>(std::filesystem::file_size(path)),
                             [&](Index first, std::span<char> chunk) { file.read(first, chunk); });
}

std::uint32_t compute_digest(const ArrayView& array, std::uint32_t initial_crc) {
  return digest_chunks<double>(
      initial_crc, array.size(),
      [&](Index first, std::span<double> chunk) { array.read(first, chunk); });
}

}  // namespace skytape
