#include "commands/framework/run_identity.h"

#include <set>

#include "commands/framework/input_files.h"
#include "io/digest.h"

namespace skytape {
namespace {

namespace fs = std::filesystem;

bool is_property(const std::string& name) {
  return name == "the command" || name.starts_with("option ") || name.starts_with("file ");
}

}  // namespace

RunIdentity::RunIdentity(const std::string& command, const Options& options)
    : properties_{{"the command", command}}, array_digests_(options.array_digests) {
  for (const Option& option : options.items()) {
    const std::optional<Value> value = option.get_value();
    if (!option.affects_result || !value || !option.is_applicable()) continue;
    properties_["option " + option.name] = to_exact_string(*value);
    for (const std::string& path : list_named_files(option)) add_file(path);
  }
}

void RunIdentity::add_file(const std::string& path) {
  std::error_code ignored;
  if (array_digests_.contains(path)) {
    files_[path] = {};
  } else if (fs::is_regular_file(path, ignored)) {
    properties_["file " + path] = fmt::format("{} bytes", fs::file_size(path));
    files_[path] = fs::last_write_time(path);
  }
}

void RunIdentity::require_same_on(const Ranks& ranks) const {
  MessageBuffer message;
  for (const auto& [name, property] : properties_) {
    message.pack(name);
    message.pack(property);
  }
  ranks.broadcast(message.bytes);
  Properties root_properties;
  for (std::string name; message.has_unread_data();) {
    message.unpack(name);
    message.unpack(root_properties[name]);
  }
  if (const auto change = find_first_difference(properties_, root_properties)) {
    reject("{} is {} on rank {}, but {} on rank 0; set SKYTAPE_MPI=off if each is a job of its own",
           change->name, change->own, ranks.rank(), change->other);
  }
}

// A checkpoint must be written within a second, so large inputs are identified by their date
// instead.
const RunIdentity::Properties& RunIdentity::compute_properties() {
  std::uintmax_t remaining_bytes = 256U << 20U;
  for (const auto& [path, write_time] : std::exchange(files_, {})) {
    std::string& property = properties_["file " + path];
    std::error_code error;
    if (array_digests_.contains(path)) {
      property = fmt::format("CRC {:08x}", array_digests_.at(path)());
    } else if (const auto bytes = fs::file_size(path, error);
               !error && bytes <= remaining_bytes &&
               fs::last_write_time(path, error) == write_time) {
      remaining_bytes -= bytes;
      property += fmt::format(" with CRC {:08x}", compute_file_digest(path));
    } else {
      const auto since_1970 = std::chrono::file_clock::to_sys(write_time).time_since_epoch();
      property += fmt::format(" from Unix time {}",
                              std::chrono::duration_cast<std::chrono::seconds>(since_1970).count());
    }
  }
  return properties_;
}

std::optional<Difference> find_first_difference(const RunIdentity::Properties& own,
                                                const RunIdentity::Properties& other) {
  std::set<std::string, std::greater<>> names;  // the command, then options, then files
  for (const auto* properties : {&own, &other}) {
    for (const auto& property : *properties) names.insert(property.first);
  }
  for (const std::string& name : names) {
    const auto get_value = [&](const RunIdentity::Properties& properties) {
      return properties.contains(name) ? properties.at(name) : "absent";
    };
    if (is_property(name) && get_value(own) != get_value(other)) {
      return Difference{name, get_value(own), get_value(other)};
    }
  }
  return std::nullopt;
}

}  // namespace skytape
