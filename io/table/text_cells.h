#pragma once

// Lines, cells and numbers in text tables.

#include <optional>
#include <string_view>
#include <vector>

namespace skytape {

inline constexpr char kWhitespace = ' ';  // as a separator: one or more spaces and tabs

// Removes the first line from `text`, and returns it without its LF, CRLF or CR.
std::string_view pop_line(std::string_view& text);

bool is_comment(std::string_view line);

// Whether a comment could be a row whose first cell starts with #, as an identifier may.
bool is_possible_row(std::string_view comment, char separator, std::size_t cell_count);

// The cells before any comment, without padding and quotes. False if a quote is never closed.
bool split_cells(std::string_view line, char separator, std::vector<std::string_view>& cells);

// Empty, or a spelling of "no value" such as NA.
bool is_missing(std::string_view cell);

// Returns std::nullopt unless the whole cell is a number with this decimal mark.
std::optional<double> parse_cell(std::string_view cell, char decimal_mark);

}  // namespace skytape
