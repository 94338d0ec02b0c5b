#include "io/system/free_memory.h"

#include <sys/resource.h>

#include <cmath>
#include <filesystem>
#include <fstream>

#include "base/error.h"
#include "base/text.h"

namespace skytape {
namespace {

namespace fs = std::filesystem;

// The number after `key` in a /proc or /sys file, or the first if `key` is empty. NaN if absent.
double read_number(const fs::path& path, std::string_view key = {}) {
  std::ifstream file(path);
  std::string token;
  while (!key.empty() && file >> token && token != key) continue;
  return file >> token ? parse_number<double>(token).value_or(NAN) : NAN;
}

// Each line of /proc/self/cgroup is ID:CONTROLLERS:PATH. Every ancestor is checked too, because a
// container mounts its own group as the root. The page cache counts as free.
double compute_cgroup_available_bytes() {
  const fs::path root = "/sys/fs/cgroup";
  double available = INFINITY;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::size_t path_start = line.find('/');
    if (path_start == std::string::npos) continue;
    const bool is_version_1 =
        std::ranges::contains(split(std::string_view(line).substr(0, path_start), ":,"), "memory");
    if (!is_version_1 && !line.starts_with("0::")) continue;
    for (fs::path group = line.substr(path_start + 1);; group = group.parent_path()) {
      const fs::path directory = (is_version_1 ? root / "memory" : root) / group;
      const fs::path statistics = directory / "memory.stat";
      const double limit = is_version_1
                               ? std::fmin(read_number(directory / "memory.limit_in_bytes"),
                                           read_number(statistics, "hierarchical_memory_limit"))
                               : read_number(directory / "memory.max");
      const double used =
          std::fmax(0, read_number(statistics, is_version_1 ? "total_rss" : "anon"));
      available = std::fmin(available, limit - used);
      if (!group.has_relative_path()) break;
    }
  }
  return available;
}

double get_available_bytes() {
  constexpr double kKiB = 1024;
  rlimit address_limit{};
  getrlimit(RLIMIT_AS, &address_limit);
  const double unmapped = static_cast<double>(address_limit.rlim_cur) -
                          kKiB * read_number("/proc/self/status", "VmSize:");
  const double unused = kKiB * (read_number("/proc/meminfo", "MemAvailable:") +
                                read_number("/proc/meminfo", "SwapFree:"));
  return std::fmin(std::fmin(unmapped, unused), compute_cgroup_available_bytes());
}

}  // namespace

void require_memory(double bytes, std::string_view source, std::string_view operation) {
  constexpr double kGiB = 1 << 30;
  if (bytes < kGiB / 16) return;
  const double available = get_available_bytes();
  require(bytes <= available,
          "{}: {} needs at least {:.3g} GiB of memory, but only {:.3g} GiB are free", source,
          operation, bytes / kGiB, available / kGiB);
}

}  // namespace skytape
