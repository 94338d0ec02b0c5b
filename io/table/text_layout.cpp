#include "io/table/text_layout.h"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <span>
#include <tuple>

#include "io/angle_unit.h"
#include "io/table/table_formats.h"
#include "io/table/text_cells.h"

namespace skytape {
namespace {

using Lines = std::span<const std::string_view>;
using Cells = std::vector<std::string_view>;

// In order of preference for ties. A tab precedes whitespace, since it preserves empty cells.
constexpr std::array kSeparators{'\t', ';', '|', ',', kWhitespace};

struct LineStatistics {
  Index cell_count = 0, number_count = 0, word_count = 0;
  Index comma_balance = 0;
  bool starts_with_word = false;
};

LineStatistics analyse_line(std::string_view line, char separator) {
  Cells cells;
  if (is_comment(line) || !split_cells(line, separator, cells)) return {};
  LineStatistics counts{.cell_count = std::ssize(cells)};
  for (const std::string_view cell : cells) {
    if (parse_cell(cell, '.') || parse_cell(cell, ',')) {
      ++counts.number_count;
      counts.comma_balance += std::ranges::count(cell, ',') - std::ranges::count(cell, '.');
    } else if (!is_missing(cell)) {
      counts.starts_with_word = counts.starts_with_word || counts.number_count == 0;
      ++counts.word_count;
    }
  }
  return counts;
}

// Statistics of the numeric lines that one separator splits into `width` cells.
struct TableBody {
  char separator = ',';
  Index width = 0, row_count = 0, number_count = 0, word_count = 0, comma_balance = 0;

  auto get_score() const { return std::pair(number_count, -word_count); }
};

TableBody find_body(Lines lines) {
  constexpr Index kMaxSampleRows = 200;
  TableBody best;
  for (const char separator : kSeparators) {
    std::map<Index, TableBody> by_width;
    for (Index sample_count = 0; const std::string_view line : lines) {
      if (!is_comment(line) && !trim(line).empty() && ++sample_count > kMaxSampleRows) break;
      const LineStatistics counts = analyse_line(line, separator);
      if (counts.number_count == 0) continue;
      TableBody& body =
          by_width.try_emplace(counts.cell_count, TableBody{separator, counts.cell_count})
              .first->second;
      ++body.row_count;
      body.number_count += counts.number_count;
      body.word_count += counts.word_count;
      body.comma_balance += counts.comma_balance;
    }
    for (const auto& [width, body] : by_width) {
      if (body.get_score() > best.get_score()) best = body;
    }
  }
  return best;
}

// A corrupt first row must not be skipped as a title, so any line with a number starts the data,
// unless it starts with a non-numeric cell and a line of only non-numeric cells follows it.
Index find_first_row(Lines lines, const TableBody& body) {
  std::optional<Index> candidate;
  for (Index i = 0; i < std::ssize(lines); ++i) {
    const LineStatistics counts = analyse_line(lines[i], body.separator);
    if (counts.number_count == 0) {
      if (counts.word_count >= std::min<Index>(body.width, 2)) candidate.reset();
      continue;
    }
    const bool too_few_numbers = 2 * counts.number_count * body.row_count < body.number_count;
    const bool too_many_words = counts.word_count * body.row_count > body.word_count;
    if (counts.starts_with_word && too_many_words) {
      if (!too_few_numbers && counts.cell_count == body.width && !candidate) candidate = i;
    } else {
      return candidate.value_or(i);
    }
  }
  return candidate.value_or(std::ssize(lines));
}

// Parses header cells. A unit in brackets belongs to the preceding name.
std::vector<TableColumn> parse_column_names(const Cells& cells, bool join_units) {
  std::vector<TableColumn> columns;
  for (const std::string_view cell : cells) {
    const auto bracket = cell.find_first_of("[(");
    if (bracket != 0 || !join_units || columns.empty()) {
      columns.push_back({std::string(trim(cell.substr(0, bracket))), ""});
    }
    if (bracket == std::string_view::npos) continue;
    const std::string_view unit = trim(cell.substr(bracket), "[]() ");
    if (!equals_ignore_case(unit, "J2000") && !equals_ignore_case(unit, "ICRS")) {
      columns.back().unit = unit;
    }
  }
  return columns;
}

// A header in a comment need not have the rows' separator, and may start with a label.
std::vector<std::vector<TableColumn>> list_header_candidates(std::string_view line,
                                                             char row_separator) {
  const auto prefix_length = line.find_first_not_of("#%! ");
  line.remove_prefix(std::min(prefix_length, line.size()));
  if (row_separator != '|' && line.starts_with('|')) line.remove_prefix(1);  // IPAC's header
  std::vector<std::vector<TableColumn>> candidates;
  Cells cells;
  for (const std::string_view part : {line, line.substr(line.find(':') + 1)}) {
    for (const char separator : kSeparators) {
      if (!split_cells(part, separator, cells)) continue;
      candidates.push_back(parse_column_names(cells, separator == kWhitespace));
    }
  }
  return candidates;
}

// Source Extractor's header has a line for each column: "#   3 ALPHA_J2000  Right ascension [deg]".
std::vector<TableColumn> parse_sextractor_header(Lines preamble, Index width) {
  std::vector<TableColumn> columns(width);
  for (const std::string_view line : preamble) {
    const auto tokens = split(line, "# \t");
    if (!is_comment(line) || tokens.size() < 2) continue;
    const Index position = parse_number<Index>(tokens[0]).value_or(0);
    if (position < 1 || position > width) continue;
    columns[position - 1] = {std::string(tokens[1]),
                             std::string(parse_angle_unit(tokens.back()) ? tokens.back() : "")};
  }
  return columns;
}

// Spreadsheets pad the rows, but not always the header, with empty cells.
bool resize_to_width(std::vector<TableColumn>& columns, Index width, Index filled_width) {
  while (std::ssize(columns) > width && columns.back().name.empty()) columns.pop_back();
  if (std::ssize(columns) < filled_width || std::ssize(columns) > width) return false;
  columns.resize(width);
  return true;
}

Index score_header(const std::vector<TableColumn>& columns,
                   const ColumnSynonyms& expected_columns) {
  const auto names = std::views::transform(columns, &TableColumn::name);
  return count_matching_columns(expected_columns, {std::from_range, names});
}

Index measure_filled_width(Lines rows, char separator) {
  Index width = 0;
  Cells cells;
  for (const std::string_view row : rows.first(std::min<std::size_t>(rows.size(), 20))) {
    split_cells(row, separator, cells);
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
    width = std::max(width, std::ssize(cells));
  }
  return width;
}

// From a row of units below the names, or from an ECSV header.
void add_units(TextLayout& layout, Lines preamble, Index header) {
  const std::vector<std::string> yaml(preamble.begin(), preamble.end());
  for (TableColumn& column : layout.columns) {
    if (column.unit.empty()) column.unit = find_yaml_unit(yaml, column.name);
  }
  for (const std::string_view line : preamble.subspan(header + 1)) {
    for (auto& cells : list_header_candidates(line, layout.separator)) {
      if (!resize_to_width(cells, std::ssize(layout.columns), layout.filled_width)) continue;
      for (std::size_t i = 0; i < cells.size(); ++i) {
        const std::string& unit = cells[i].name.empty() ? cells[i].unit : cells[i].name;
        if (parse_angle_unit(unit)) layout.columns[i].unit = unit;
      }
    }
  }
}

bool is_mostly_digits(std::string_view line) {
  const auto digits = std::ranges::count_if(line, [](char c) { return c >= '0' && c <= '9'; });
  return !is_comment(line) && 3 * digits > std::ssize(line) - std::ranges::count(line, ' ');
}

void name_columns(TextLayout& layout, Lines lines, Index width,
                  const ColumnSynonyms& expected_columns) {
  const Lines preamble = lines.first(layout.header_line_count);
  layout.filled_width =
      std::min(width, measure_filled_width(lines.subspan(preamble.size()), layout.separator));
  layout.columns = parse_sextractor_header(preamble, width);
  Index best_score = score_header(layout.columns, expected_columns);
  if (best_score == 0) layout.columns.assign(width, {});
  std::tuple best(best_score, best_score > 0, Index{-1});
  for (Index i = 0; i < std::ssize(preamble); ++i) {
    for (auto& columns : list_header_candidates(preamble[i], layout.separator)) {
      const std::tuple rank(score_header(columns, expected_columns), !is_comment(preamble[i]), i);
      const Index name_count = std::ssize(columns);
      if (!resize_to_width(columns, width, layout.filled_width)) {
        if (std::get<0>(rank) <= std::max<Index>(best_score, 1)) continue;
        layout.header_error = fmt::format("line {} has {} names, but the rows have {} cells", i + 1,
                                          name_count, width);
      } else if (rank > best) {
        best = rank;
        layout.columns = columns;
        layout.header = preamble[i];
      }
      best_score = std::max(best_score, std::get<0>(rank));
    }
  }
  if (std::get<0>(best) == best_score) layout.header_error.clear();
  if (std::get<2>(best) >= 0) add_units(layout, preamble, std::get<2>(best));
  if (std::get<0>(best) == 0) return;
  // No titles follow the header, so a line of mostly digits there is a row, even if it is corrupt.
  const Lines trailing_lines = preamble.subspan(std::get<2>(best) + 1);
  layout.header_line_count -=
      trailing_lines.end() - std::ranges::find_if(trailing_lines, is_mostly_digits);
}

// The number of lines before the header with `expected_columns`. They are titles, even if they
// contain numbers, unless one has the format of the data rows.
Index count_title_lines(Lines lines, const ColumnSynonyms& expected_columns) {
  constexpr Index kMaxTitleLines = 1000;
  const auto has_names = [&](std::string_view line) {
    return std::ranges::any_of(list_header_candidates(line, ','), [&](const auto& columns) {
      return score_header(columns, expected_columns) == std::ssize(expected_columns);
    });
  };
  const Lines head = lines.first(std::min(std::ssize(lines), kMaxTitleLines));
  const Lines titles(head.begin(), std::ranges::find_if(head, has_names));
  if (titles.size() == head.size()) return 0;
  const TableBody body = find_body(lines.subspan(titles.size()));
  const bool has_rows = std::ranges::any_of(titles, [&](std::string_view line) {
    const LineStatistics counts = analyse_line(line, body.separator);
    return counts.cell_count == body.width &&
           counts.number_count * body.row_count >= body.number_count;
  });
  return has_rows || body.row_count == 0 ? 0 : std::ssize(titles);
}

}  // namespace

TextLayout detect_layout(std::string_view text, const ColumnSynonyms& expected_columns) {
  std::string_view remainder = text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
  std::vector<std::string_view> lines;
  while (!remainder.empty()) lines.push_back(pop_line(remainder));
  const Index title_count = count_title_lines(lines, expected_columns);
  const Lines table = Lines(lines).subspan(title_count);
  const TableBody body = find_body(table);
  TextLayout layout{body.separator, body.comma_balance > 0 ? ',' : '.'};
  layout.header_line_count = title_count + find_first_row(table, body);
  if (body.row_count == 0 || layout.header_line_count == std::ssize(lines)) return {};
  name_columns(layout, lines, body.width, expected_columns);
  for (Index i = layout.header_line_count - 1; i >= title_count && lines[i] != layout.header; --i) {
    if (is_possible_row(lines[i], layout.separator, body.width)) layout.header_line_count = i;
    if (!is_comment(lines[i]) && !trim(lines[i]).empty()) break;
  }
  layout.skipped_lines.assign(lines.begin(), lines.begin() + layout.header_line_count);
  layout.header_bytes = lines[layout.header_line_count].data() - text.data();
  return layout;
}

}  // namespace skytape
