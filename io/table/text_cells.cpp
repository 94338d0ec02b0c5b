#include "io/table/text_cells.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace skytape {
namespace {

constexpr auto kNotFound = std::string_view::npos;

bool is_whitespace(char c) { return c == ' ' || c == '\t'; }

// Whether `text` starts with a spreadsheet error such as #N/A, #DIV/0! or #NAME?.
bool is_spreadsheet_error(std::string_view text) {
  if (!text.starts_with('#')) return false;
  const auto end = text.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ/0", 1);
  return text.starts_with("#N/A") ||
         (end != kNotFound && end > 3 && (text[end] == '!' || text[end] == '?'));
}

// Inside quotes, a doubled quote is an escaped one.
std::size_t find_closing_quote(std::string_view cell) {
  std::size_t index = cell.find(cell[0], 1);
  while (index != kNotFound && index + 1 < cell.size() && cell[index + 1] == cell[0]) {
    index = cell.find(cell[0], index + 2);
  }
  return index;
}

}  // namespace

std::string_view pop_line(std::string_view& text) {
  const auto end = std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; });
  const std::string_view line(text.begin(), end);
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
  return line;
}

bool is_comment(std::string_view line) {
  line = trim(line);
  return line.starts_with('#') && !is_spreadsheet_error(line);
}

bool split_cells(std::string_view line, char separator, std::vector<std::string_view>& cells) {
  const auto is_separator = [=](char c) {
    return separator == kWhitespace ? is_whitespace(c) : c == separator;
  };
  const auto is_padding = [=](char c) {
    return is_whitespace(c) && (separator == kWhitespace || c != separator);
  };
  const auto starts_comment = [&](std::size_t index) {
    return line[index] == '#' && (index == 0 || is_whitespace(line[index - 1])) &&
           is_comment(line.substr(index));
  };
  cells.clear();
  for (std::size_t index = 0;; ++index) {
    while (index < line.size() && is_padding(line[index])) ++index;
    const std::size_t first = index;
    if (index < line.size() && (line[index] == '"' || line[index] == '\'')) {
      const std::size_t length = find_closing_quote(line.substr(index));
      if (length == kNotFound && line[index] == '"') return false;
      if (length != kNotFound) index += length;
    }
    while (index < line.size() && !is_separator(line[index]) && !starts_comment(index)) ++index;
    std::string_view cell = trim(line.substr(first, index - first));
    const bool is_last = index == line.size() || !is_separator(line[index]);
    if (separator == kWhitespace && cell.empty()) return true;
    if (cell.size() >= 2 && (cell[0] == '"' || cell[0] == '\'') && cell.back() == cell[0]) {
      cell = trim(cell.substr(1, cell.size() - 2));
    }
    cells.push_back(cell);
    if (is_last) return true;
  }
}

bool is_possible_row(std::string_view comment, char separator, std::size_t cell_count) {
  if (!is_comment(comment)) return false;
  const std::string_view remainder = trim(comment).substr(1);
  std::vector<std::string_view> cells;
  if (remainder.empty() || is_whitespace(remainder[0]) ||
      !split_cells(remainder, separator, cells)) {
    return false;
  }
  const auto number_count = std::ranges::count_if(
      cells, [](std::string_view cell) { return parse_cell(cell, '.') || parse_cell(cell, ','); });
  return cells.size() == cell_count && number_count >= 2;
}

bool is_missing(std::string_view cell) {
  constexpr std::array kSpellings{"", "na", "n/a", "null", "none", "\\n", "-", "--"};
  return is_spreadsheet_error(cell) || std::ranges::any_of(kSpellings, [=](auto spelling) {
           return equals_ignore_case(cell, spelling);
         });
}

std::optional<double> parse_cell(std::string_view cell, char decimal_mark) {
  std::array<char, 128> buffer;
  if (cell.size() > buffer.size() || cell.ends_with(',')) return std::nullopt;
  for (std::size_t i = 0; const char c : cell) {
    if ((c == '.' || c == ',') && c != decimal_mark) return std::nullopt;
    buffer[i++] = c == ',' ? '.' : (c == 'D' || c == 'd' ? 'e' : c);  // D is Fortran's exponent
  }
  return parse_number<double>({buffer.data(), cell.size()});
}

}  // namespace skytape
