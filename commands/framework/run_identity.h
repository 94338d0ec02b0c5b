#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "cluster/ranks.h"
#include "commands/framework/options.h"

namespace skytape {

// What determines a run's result: the command, its options and the files that they name.
class RunIdentity {
 public:
  using Properties = std::map<std::string, std::string>;

  RunIdentity(const std::string& command, const Options& options);

  // Rejects ranks that were given other options, or see files of other sizes.
  void require_same_on(const Ranks& ranks) const;

  // Includes a digest of each file, which only the first call computes.
  const Properties& compute_properties();

 private:
  void add_file(const std::string& path);

  Properties properties_;
  decltype(Options::array_digests) array_digests_;
  std::map<std::string, std::filesystem::file_time_type> files_;  // still to be digested
};

struct Difference {
  std::string name, own, other;
};
std::optional<Difference> find_first_difference(const RunIdentity::Properties& own,
                                                const RunIdentity::Properties& other);

}  // namespace skytape
