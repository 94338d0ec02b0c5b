#include "commands/framework/checkpoint_file.h"

#include <condition_variable>
#include <cstring>

#include "base/error.h"
#include "io/digest.h"
#include "io/safetensors.h"
#include "io/system/byte_stream.h"
#include "io/system/files.h"

namespace skytape {
namespace {

constexpr const char* kKind = "checkpoint";
constexpr const char* kFormat = "2";  // Stage also migrates format 1's numbered keys

template <class T>
std::vector<T> decode_values(const RawTensor& tensor) {
  std::vector<T> values(tensor.bytes.size() / sizeof(T));
  if (!values.empty()) std::memcpy(values.data(), tensor.bytes.data(), values.size() * sizeof(T));
  return values;
}

template <class T>
RawTensor make_raw_tensor(const std::vector<T>* values) {
  return {std::is_same_v<T, float> ? "F32" : "I64",
          {std::ssize(*values)},
          {reinterpret_cast<const char*>(values->data()), values->size() * sizeof(T)}};
}

std::string compute_crc(const RawTensors& file) {
  std::uint32_t crc = 0;
  for (const auto& [name, tensor] : file.tensors) crc = compute_digest(tensor.bytes, crc);
  return fmt::format("{:08x}", crc);
}

}  // namespace

CheckpointFile::CheckpointFile(Options options, RunIdentity identity, Warn warn)
    : options_(std::move(options)),
      identity_(std::move(identity)),
      warn_(std::move(warn)),
      checkpoint_(options_.path, load(), options_.seconds),
      saver_([this](const std::stop_token& stop) {
        std::mutex wait_mutex;
        std::unique_lock lock(wait_mutex);
        const std::chrono::duration<double> interval(options_.seconds);
        while (!std::condition_variable_any().wait_for(lock, stop, interval,
                                                       [&] { return stop.stop_requested(); })) {
          save();
        }
      }) {}

std::map<std::string, Checkpoint::Values> CheckpointFile::load() {
  const std::string& path = options_.path;
  const OutputFile writable(path, true);
  if (!std::filesystem::exists(path) || std::filesystem::is_empty(path)) return {};
  // It will be replaced and removed, so it must be a checkpoint, even if corrupt. It starts with 8
  // bytes of length and a JSON header.
  const std::string bytes =
      ByteStream(path).read(9).ends_with('{') ? read_file(path, /*ignore_size_limit=*/true) : "";
  require(bytes.contains(fmt::format(R"("kind":"{}")", kKind)),
          "{}: is not a checkpoint; remove it, or name another file with `checkpoint`", path);
  require(options_.resume || options_.overwrite,
          "{}: holds an unfinished run; pass `resume` to continue, or `overwrite` to start again",
          path);
  if (!options_.resume) return {};

  RawTensors file = parse_raw_tensors(bytes, path);
  require(file.metadata["skytape_format"] == kFormat || file.metadata["skytape_format"] == "1",
          "{}: has checkpoint format {}, but this Skytape reads up to {}", path,
          file.metadata["skytape_format"], kFormat);
  require(file.metadata["crc"] == compute_crc(file),
          "{}: is corrupt; pass `overwrite` without `resume` to start again", path);
  if (const auto change = find_first_difference(identity_.compute_properties(), file.metadata)) {
    reject("{}: is from another run: {} is {} now, but was {}", path, change->name, change->own,
           change->other);
  }
  std::map<std::string, Checkpoint::Values> stored;
  for (const auto& [name, tensor] : file.tensors) {
    stored[name] = tensor.type == "F32" ? Checkpoint::Values(decode_values<float>(tensor))
                                        : Checkpoint::Values(decode_values<Index>(tensor));
  }
  was_resumed_ = has_file_ = true;
  return stored;
}

// A failed save loses no computed result, so the run continues.
void CheckpointFile::save() try {
  checkpoint_.save([&](const Checkpoint::Fields& fields) {
    RawTensors file{identity_.compute_properties(), {}};
    file.metadata.insert({{"kind", kKind}, {"skytape_format", kFormat}});
    for (const auto& [name, field] : fields) {
      file.tensors[name] =
          std::visit([](const auto* values) { return make_raw_tensor(values); }, field);
    }
    file.metadata["crc"] = compute_crc(file);
    OutputFile output(options_.path, true);
    write_raw_tensors(output.staging_path(), file);
    output.commit();
    has_file_ = true;
  });
} catch (const WriteError& error) {
  warn_(WriteError(options_.path, error.cause).what());
} catch (const std::exception& error) {
  warn_(error.what());
}

std::optional<std::string> CheckpointFile::save_final() {
  saver_ = {};
  save();
  return has_file_ ? std::optional(options_.path) : std::nullopt;
}

void CheckpointFile::remove() {
  saver_ = {};
  std::error_code ignored;
  std::filesystem::remove(options_.path, ignored);
}

}  // namespace skytape
