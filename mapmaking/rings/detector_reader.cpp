#include "mapmaking/rings/detector_reader.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "io/file_format.h"
#include "io/json.h"
#include "io/system/byte_stream.h"
#include "io/table/text_cells.h"
#include "io/table/text_table.h"
#include "mapmaking/rings/planck_files.h"

namespace skytape {
namespace {

// Whether the file has non-comment content. Rejects a line that starts with a digit but is not a
// list of numbers, such as a range, which the table reader would skip as a title.
bool check_has_numbers(const std::string& path) {
  constexpr Index kMaxBytes = 1 << 24;
  std::error_code error;
  if (std::filesystem::file_size(path, error) == 0) return false;
  if (detect_format(path) != FileFormat::kText) return true;
  const std::string text = ByteStream(path).read(kMaxBytes);
  bool has_content = std::ssize(text) == kMaxBytes;
  for (Index line_number = 0; const auto raw_line : std::views::split(text, '\n')) {
    ++line_number;
    const std::string_view line = trim(std::string_view(raw_line), " \t\r");
    if (line.empty() || is_comment(line)) continue;
    has_content = true;
    const auto cells = split(line.substr(0, line.find('#')), " \t\r,;|\"'[]()");
    if (cells.empty() || std::isdigit(static_cast<unsigned char>(cells[0][0])) == 0) continue;
    require(std::ranges::all_of(cells,
                                [](auto cell) { return parse_number<double>(cell).has_value(); }),
            "{}: line {} is '{}'; list the ring numbers one by one, and start comments with #",
            path, line_number, line.substr(0, 80));
  }
  return has_content;
}

std::unordered_set<Index> read_ring_list(const TableInput& input) {
  const std::string& path = input.name;
  std::unordered_set<Index> numbers;
  if (!input.arrays && !check_has_numbers(path)) return numbers;
  const auto rows = read_number_rows(input).rows;
  require(rows.size() == 1 || rows[0].size() == 1,
          "{}: expected one column of ring numbers, found {}", path, rows[0].size());
  for (const auto& row : rows) {
    for (const double number : row) {
      require(number >= 0 && number < 1e10 && number == std::floor(number),
              "{}: {} is not a valid ring number", path, number);
      numbers.insert(static_cast<Index>(number));
    }
  }
  require(rows.size() * rows[0].size() <= 2 || std::ranges::max(numbers) > 1,
          "{}: holds flags of 0 and 1, but the numbers of the bad rings are expected", path);
  return numbers;
}

}  // namespace

Rings read_detector(const RingInput& input) {
  return !input.arrays && is_json_file(input.name) ? read_planck_files(input.name)
                                                   : read_rings(input);
}

void apply_selection(const RingSelection& selection, std::vector<Rings>& detectors) {
  const auto& [weights, lists, step] = selection;
  require(step >= 1, "`ring_step` must be at least 1, not {}", step);
  require(weights.empty() || (weights.size() == detectors.size() && std::ranges::min(weights) >= 0),
          "`weights` needs a non-negative factor for each of the {} detectors", detectors.size());
  require(lists.size() <= 1 || lists.size() == detectors.size(),
          "`bad_rings` needs one file, or one for each of the {} detectors", detectors.size());
  for (std::size_t d = 0; d < detectors.size(); ++d) {
    const auto excluded =
        lists.empty() ? std::unordered_set<Index>() : read_ring_list(lists[d % lists.size()]);
    const double factor = weights.empty() ? 1 : weights[d];
    Rings& rings = detectors[d];
    if (excluded.empty() && step == 1 && factor == 1) continue;
    rings.read = [excluded, factor, stride = step, read = rings.read](Index index,
                                                                      RingBatch& batch) {
      read(index, batch);
      const auto [numbers, position] = index_rings(batch);
      std::vector<bool> ring_mask;
      ring_mask.reserve(numbers.size());
      for (const Index number : numbers) {
        ring_mask.push_back(factor > 0 && number % stride == 0 && !excluded.contains(number));
      }
      batch.keep_if([&](Index i) -> bool { return ring_mask[position[i]]; });
      for (double& weight : batch.weight) weight *= factor;
    };
  }
}

}  // namespace skytape
