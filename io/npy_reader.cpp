#include "io/npy_reader.h"

#include <filesystem>

#include "base/error.h"
#include "base/text.h"

namespace skytape {
namespace {

// The value of `key` in the header, which is a Python dictionary, up to any of `terminators`.
std::string_view find_entry(std::string_view header, std::string_view key,
                            std::string_view terminators) {
  const auto position = header.find(key);
  if (position == std::string_view::npos) return {};
  const std::string_view remainder = trim(header.substr(position + key.size()), " :'\"(");
  return remainder.substr(0, remainder.find_first_of(terminators));
}

NumberType parse_type(std::string_view code, const std::string& path) {
  const auto kind = code.size() == 3 ? std::string_view("fiu").find(code[1]) : std::string::npos;
  NumberType type;
  if (kind != std::string::npos) {
    type = {static_cast<NumberType::Kind>(kind), code[2] - '0', code[0] == '>'};
  }
  require(type.is_supported(), "{}: holds the type '{}', but plain real numbers are expected", path,
          code);
  return type;
}

}  // namespace

NpyReader::NpyReader(const std::string& path) : path_(path), stream_(path) {
  constexpr Index kPreambleBytes = 8;
  constexpr Index kMaxHeaderBytes = 1 << 20;
  require(!stream_.is_compressed(), "{}: is a gzipped npy file; decompress it first", path);
  const auto read_bytes = [&](Index count) {
    std::string bytes = stream_.read(count);
    require(std::ssize(bytes) == count, "{}: is truncated inside its header", path);
    data_offset_ += count;
    return bytes;
  };
  const Index length_bytes = read_bytes(kPreambleBytes)[6] == 1 ? 2 : 4;
  double length = 0;
  decode_numbers({NumberType::Kind::kUnsigned, length_bytes}, read_bytes(length_bytes).data(), 0,
                 std::span(&length, 1));
  const std::string header = read_bytes(std::min(static_cast<Index>(length), kMaxHeaderBytes));
  type_ = parse_type(find_entry(header, "descr", "'\""), path);
  is_fortran_order_ = find_entry(header, "fortran_order", ",} ") == "True";
  auto end = static_cast<double>(type_.bytes);  // cannot overflow
  for (const std::string_view token : split(find_entry(header, "shape", ")"), ", L")) {
    shape_.push_back(parse_number<Index>(token).value_or(-1));
    require(shape_.back() >= 0, "{}: has a corrupt npy header", path);
    end *= static_cast<double>(shape_.back());
  }
  end += static_cast<double>(data_offset_);
  const auto size = std::filesystem::file_size(path);
  require(end <= static_cast<double>(size),
          "{}: is truncated: its header declares {:.0f} bytes, but it has {}", path, end, size);
}

void NpyReader::read(Index first, std::span<float> values) {
  stream_.seek(data_offset_ + first * type_.bytes);
  const std::string bytes = stream_.read(std::ssize(values) * type_.bytes);
  require(std::ssize(bytes) == std::ssize(values) * type_.bytes, "{}: is truncated", path_);
  decode_numbers(type_, bytes.data(), type_.bytes, values);
}

}  // namespace skytape
