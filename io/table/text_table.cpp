#include "io/table/text_table.h"

#include <fast_float/fast_float.h>

#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <ranges>

#include "base/error.h"
#include "base/text.h"
#include "io/system/byte_stream.h"
#include "io/table/table_formats.h"
#include "io/table/text_cells.h"
#include "io/table/text_layout.h"

namespace skytape {
namespace {

constexpr Index kBlockBytes = 1 << 19;
constexpr Index kUnselected = -1;

// The length of the complete lines. A trailing CR is excluded, because an LF may follow it.
std::size_t find_last_line_end(std::string_view text) {
  if (text.ends_with('\r')) text.remove_suffix(1);
  return text.find_last_of("\r\n") + 1;
}

class TextTableReader : public Table {
 public:
  TextTableReader(const std::string& path, const ColumnSynonyms& expected_columns)
      : Table(path), stream_(path) {
    std::string head = stream_.read(kBlockBytes);
    if (std::ssize(head) == kBlockBytes) head.resize(find_last_line_end(head));
    layout_ = detect_layout(head, expected_columns);
    require(!layout_.columns.empty(),
            "{}: is not a table: it is text without rows of numbers (lines that start with # are "
            "comments)",
            path);
    columns_ = layout_.columns;
    for (auto&& [i, column] : std::views::enumerate(columns_)) {
      if (column.name.empty()) column.name = std::to_string(i + 1);
    }
    header_line_count_ = layout_.header_line_count;
    for (const char c : {layout_.separator, '\n', '\r', '"', '\'', '#'}) {
      is_delimiter_[to_byte(c)] = true;
    }
    is_delimiter_['\t'] = is_delimiter_['\t'] || layout_.separator == kWhitespace;
  }

  std::string describe_contents() const override {
    if (!layout_.header_error.empty()) return "text in which " + layout_.header_error;
    if (std::ranges::all_of(layout_.columns, &std::string::empty, &TableColumn::name)) {
      return fmt::format("text with no names for its columns, 1 to {}", columns_.size());
    }
    std::vector<std::string> names(columns_.size());
    std::ranges::transform(columns_, names.begin(), &TableColumn::name);
    return fmt::format("text with the columns {}", abbreviate_list(names));
  }

  // In a bare list of numbers, a line with digits is a malformed entry and not a title.
  void reject_numeric_titles() const {
    for (const auto& [index, line] : std::views::enumerate(layout_.skipped_lines)) {
      require(is_comment(line) || line.find_first_of("0123456789") == std::string::npos,
              "{}: line {} has '{}', which is not a number; list the numbers one by one, or start "
              "a title with #",
              path(), index + 1, line.substr(0, 60));
    }
  }

 private:
  static unsigned char to_byte(char c) { return static_cast<unsigned char>(c); }

  bool start_reading(const std::vector<Index>& selected) override {
    slots_.assign(columns_.size(), kUnselected);
    for (Index i = 0; i < std::ssize(selected); ++i) slots_[selected[i]] = i;
    masked_slots_.assign(columns_.size(), kUnselected);
    for (const Index column : selected) {
      if (const auto mask = find_column({columns_[column].name + ".mask"})) {
        masked_slots_[*mask] = slots_[column];
      }
    }
    has_masks_ = std::ranges::max(masked_slots_) != kUnselected;
    stream_.seek(layout_.header_bytes);
    partial_line_.clear();
    return true;
  }

  // A block holds complete lines. A newline is appended to the file's last line.
  bool fetch_block(TableBlock& block) override {
    std::vector<char>& bytes = block.bytes;
    const Index partial_size = std::ssize(partial_line_);
    bytes.resize(partial_size + kBlockBytes);
    std::ranges::copy(partial_line_, bytes.begin());
    const Index count = stream_.read(std::span(bytes).subspan(partial_size));
    const std::string_view text(bytes.data(), partial_size + count);
    const std::size_t size = count < kBlockBytes ? text.size() : find_last_line_end(text);
    require(size > 0 || text.empty(), "{}: has a line of over {} bytes", path(), kBlockBytes);
    partial_line_ = text.substr(size);
    bytes.resize(size);
    if (size > 0 && count < kBlockBytes) bytes.push_back('\n');
    block.percent = stream_.get_percent_read();
    return size > 0;
  }

  void decode_block(TableBlock& block) const override {
    std::string_view text(block.bytes.data(), block.bytes.size());
    std::vector<double> row(block.values.size());
    std::vector<std::string_view> cells;
    for (auto& column : block.values) column.clear();
    block.lines.clear();
    for (block.line_count = 0; !text.empty();) {
      const Index line = block.line_count++;
      if (!parse_simple_row(text, row) && !parse_row(pop_line(text), line, cells, row)) continue;
      for (std::size_t i = 0; i < row.size(); ++i) block.values[i].push_back(row[i]);
      block.lines.push_back(line);
    }
    block.row_count = std::ssize(block.lines);
  }

  // The fast path, for a line without quotes, comments or missing values. Otherwise returns false.
  bool parse_simple_row(std::string_view& text, std::vector<double>& row) const {
    const fast_float::parse_options format(fast_float::chars_format::general, layout_.decimal_mark);
    if (layout_.decimal_mark == layout_.separator) return false;  // every number is quoted
    if (has_masks_) return false;
    const bool is_whitespace_separated = layout_.separator == kWhitespace;
    const char* cursor = text.data();
    const auto skip_padding = [&] {
      const char* padding_start = cursor;
      while (*cursor == ' ' || (is_whitespace_separated && *cursor == '\t')) ++cursor;
      return cursor != padding_start;
    };
    bool has_separator = true;
    for (const Index slot : slots_) {
      if (!has_separator) return false;
      skip_padding();
      const char* first = cursor;
      if (slot == kUnselected) {
        while (!is_delimiter_[to_byte(*cursor)]) ++cursor;
        if (is_whitespace_separated && cursor == first) return false;
      } else {
        const auto [end, error] =
            fast_float::from_chars_advanced(cursor, text.data() + text.size(), row[slot], format);
        if (error != std::errc()) return false;
        cursor = end;
      }
      const bool has_padding = skip_padding();
      has_separator = is_whitespace_separated ? has_padding : *cursor == layout_.separator;
      if (has_separator && !is_whitespace_separated) ++cursor;
    }
    if (*cursor != '\n' && *cursor != '\r') return false;
    text.remove_prefix(cursor - text.data());
    pop_line(text);
    return true;
  }

  // False for a line without data.
  bool parse_row(std::string_view text, Index line, std::vector<std::string_view>& cells,
                 std::vector<double>& row) const {
    if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);  // the BOM of a concatenated file
    if (text == layout_.header || text == "\x1A") return false;   // DOS ends a file with Ctrl-Z
    if (is_comment(text)) {
      const auto names = split(text, "# \t,;|");
      const auto first_names = split(layout_.header, "# \t,;|");
      if (names != first_names && std::ranges::is_permutation(names, first_names)) {
        throw BlockError{line, "names the columns in another order than the first header"};
      }
      // If the first column is in use, it holds numbers, so the row is commented out.
      if (slots_[0] == kUnselected && is_possible_row(text, layout_.separator, slots_.size())) {
        throw BlockError{line, fmt::format("may be a row or a comment: '{}'; quote the first cell "
                                           "of a row, or put a space after the # of a comment",
                                           text.substr(0, 60))};
      }
      return false;
    }
    if (!split_cells(text, layout_.separator, cells)) {
      throw BlockError{line, "has a quote that is not closed on that line"};
    }
    if (std::ranges::all_of(cells, &std::string_view::empty)) return false;
    while (cells.size() > slots_.size() && cells.back().empty()) cells.pop_back();
    if (std::ssize(cells) == layout_.filled_width) cells.resize(slots_.size());
    if (cells.size() != slots_.size()) {
      throw BlockError{line, fmt::format("has {} cells, but most rows have {}: '{}'", cells.size(),
                                         slots_.size(), text.substr(0, 120))};
    }
    for (std::size_t i = 0; i < cells.size(); ++i) {
      if (slots_[i] != kUnselected) row[slots_[i]] = parse_value(cells[i], columns_[i].name, line);
    }
    for (std::size_t i = 0; has_masks_ && i < cells.size(); ++i) {
      if (masked_slots_[i] != kUnselected && parse_value(cells[i], columns_[i].name, line) != 0) {
        row[masked_slots_[i]] = NAN;
      }
    }
    return true;
  }

  double parse_value(std::string_view cell, const std::string& column, Index line) const {
    if (const auto number = parse_cell(cell, layout_.decimal_mark)) return *number;
    if (is_missing(cell)) return std::numeric_limits<double>::quiet_NaN();
    if (column.ends_with("mask") &&
        (equals_ignore_case(cell, "true") || equals_ignore_case(cell, "false"))) {
      return equals_ignore_case(cell, "true") ? 1 : 0;
    }
    std::string cause = "which is not a number";
    if (parse_cell(cell, '.') || parse_cell(cell, ',')) {
      cause = fmt::format("but the file's decimal mark is '{}'", layout_.decimal_mark);
    } else if (std::ranges::any_of(cell, [](char c) { return to_byte(c) > '~'; })) {
      cause += " in plain ASCII";  // a typeset minus or a no-break space looks like one
    }
    throw BlockError{line,
                     fmt::format("has '{}' in column {}, {}", cell.substr(0, 60), column, cause)};
  }

  ByteStream stream_;
  TextLayout layout_;
  std::array<bool, 256> is_delimiter_{};  // bytes that end a plain cell
  std::vector<Index> slots_;              // each column's index among the selected ones
  std::vector<Index> masked_slots_;       // for astropy's column NAME.mask, the slot of NAME
  bool has_masks_ = false;
  std::string partial_line_;  // the incomplete last line of the previous block
};

}  // namespace

std::unique_ptr<Table> open_text_table(const std::string& path,
                                       const ColumnSynonyms& expected_columns) {
  return std::make_unique<TextTableReader>(path, expected_columns);
}

NumberRows read_number_rows(const TableInput& input, const ColumnSynonyms& expected_columns) {
  const std::string& path = input.name;
  const auto table_pointer = open_table(input, {.expected_columns = expected_columns}, "table");
  Table& table = *table_pointer;
  const auto* text = dynamic_cast<const TextTableReader*>(&table);
  if (text != nullptr && expected_columns.empty()) text->reject_numeric_titles();
  require(!table.columns().empty(), "{}: is not a table: it holds {}", path,
          table.describe_contents());
  std::vector<Index> selected;
  for (const auto& names : expected_columns) {
    if (const auto column = table.find_column(names)) selected.push_back(*column);
  }
  if (selected.empty() || selected.size() < expected_columns.size()) {
    selected.resize(table.columns().size());
    std::iota(selected.begin(), selected.end(), 0);
  }
  std::vector<std::vector<double>> rows;
  std::vector<bool> has_value;  // as the first row has it
  table.for_each_block(selected, [&](const TableBlock& block) {
    return [&] {
      for (Index i = 0; i < block.row_count; ++i) {
        std::vector<double>& row = rows.emplace_back();
        for (std::size_t c = 0; c < selected.size(); ++c) {
          const double value = block.values[c][i];
          if (rows.size() == 1) has_value.push_back(!std::isnan(value));
          if (has_value[c] == std::isnan(value)) {
            block.reject_row(has_value[c] ? i : 0,
                             "has no value in column " + table.columns()[selected[c]].name);
          }
          if (has_value[c]) row.push_back(value);
        }
      }
    };
  });
  require(!rows.empty() && !rows[0].empty(), "{}: holds no rows of numbers", path);
  NumberRows result{std::move(rows)};
  for (const Index column : selected) result.columns.push_back(table.columns()[column]);
  return result;
}

}  // namespace skytape
