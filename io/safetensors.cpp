#include "io/safetensors.h"

#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "io/system/files.h"

namespace skytape {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

using HeaderSize = std::uint64_t;
constexpr std::string_view kMetadata = "__metadata__";

RawTensor parse_tensor(const std::string& name, const nlohmann::json& entry, std::string_view data,
                       const std::string& source) {
  for (const char* key : {"data_offsets", "shape"}) {
    for (const nlohmann::json& number : entry.at(key)) {
      require(number.is_number_unsigned(), "{}: tensor {} has invalid {}", source, name, key);
    }
  }
  const auto [begin, end] = entry.at("data_offsets").get<std::array<std::uint64_t, 2>>();
  require(begin <= end && end <= data.size(),
          "{}: is truncated: tensor {} extends beyond the end of the file", source, name);
  return {entry.at("dtype").get<std::string>(), entry.at("shape").get<std::vector<Index>>(),
          data.substr(begin, end - begin)};
}

StoredTensor decode_float_tensor(const std::string& name, const RawTensor& raw,
                                 const std::string& source) {
  require(raw.type == "F32", "{}: tensor {} is {}, but only F32 is read", source, name, raw.type);
  double bytes = sizeof(float);  // cannot overflow
  for (const Index dimension : raw.shape) {
    bytes *= static_cast<double>(std::max<Index>(dimension, 0));
  }
  require(bytes > 0 && bytes == static_cast<double>(raw.bytes.size()),
          "{}: the shape of tensor {} does not match its {} bytes", source, name, raw.bytes.size());
  StoredTensor tensor{raw.shape, std::vector<float>(raw.bytes.size() / sizeof(float))};
  std::memcpy(tensor.values.data(), raw.bytes.data(), raw.bytes.size());
  return tensor;
}

}  // namespace

RawTensors parse_raw_tensors(std::string_view bytes, const std::string& source) {
  HeaderSize header_size = 0;
  require(bytes.size() > sizeof(header_size) && bytes[sizeof(header_size)] == '{',
          "{}: is not a safetensors model file", source);
  std::memcpy(&header_size, bytes.data(), sizeof(header_size));
  bytes.remove_prefix(sizeof(header_size));
  require(header_size <= bytes.size(), "{}: is truncated inside its header", source);

  RawTensors file;
  try {
    const auto header = nlohmann::json::parse(bytes.substr(0, header_size));
    for (const auto& [name, entry] : header.items()) {
      if (name == kMetadata) {
        entry.get_to(file.metadata);
      } else {
        file.tensors[name] = parse_tensor(name, entry, bytes.substr(header_size), source);
      }
    }
  } catch (const nlohmann::json::exception& error) {
    reject("{}: has a corrupt safetensors header: {}", source, error.what());
  }
  return file;
}

TensorFile parse_safetensors(std::string_view bytes, const std::string& source) {
  const RawTensors raw = parse_raw_tensors(bytes, source);
  TensorFile file{source, raw.metadata, {}};
  if (file.metadata.contains("kind") && file.metadata["kind"] == "checkpoint") return file;
  // Overlapping tensors would let a small file exhaust the memory.
  for (std::size_t total = 0; const auto& [name, tensor] : raw.tensors) {
    require((total += tensor.bytes.size()) <= bytes.size(), "{}: its tensors overlap", source);
    file.tensors[name] = decode_float_tensor(name, tensor, source);
  }
  return file;
}

TensorFile read_safetensors(const std::string& path) {
  return parse_safetensors(read_file(path), path);
}

void write_raw_tensors(const std::string& path, const RawTensors& file) {
  nlohmann::json header{{kMetadata, file.metadata}};
  std::vector<std::string_view> buffers(2);
  for (std::size_t offset = 0; const auto& [name, tensor] : file.tensors) {
    const std::size_t begin = std::exchange(offset, offset + tensor.bytes.size());
    header[name] = {
        {"dtype", tensor.type}, {"shape", tensor.shape}, {"data_offsets", {begin, offset}}};
    buffers.push_back(tensor.bytes);
  }
  std::string text = header.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  text.resize(round_up(std::ssize(text), sizeof(HeaderSize)), ' ');  // aligns the data
  const HeaderSize size = text.size();
  buffers[0] = {reinterpret_cast<const char*>(&size), sizeof(size)};
  buffers[1] = text;
  write_file(path, buffers);
}

void write_safetensors(const std::string& path, const TensorFile& file) {
  RawTensors raw{file.metadata, {}};
  for (const auto& [name, tensor] : file.tensors) {
    raw.tensors[name] = {"F32",
                         tensor.shape,
                         {reinterpret_cast<const char*>(tensor.values.data()),
                          tensor.values.size() * sizeof(float)}};
  }
  write_raw_tensors(path, raw);
}

}  // namespace skytape
