#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/table/table.h"

namespace skytape {

// The format of a text table.
struct TextLayout {
  char separator = ',';
  char decimal_mark = '.';
  std::vector<TableColumn> columns;        // empty if there are no numeric rows
  std::string header;                      // the header line, which concatenated files repeat
  std::string header_error;                // why the columns have no names
  std::vector<std::string> skipped_lines;  // the titles, comments and header above the rows
  Index filled_width = 0;                  // without empty cells at the end of every row
  Index header_line_count = 0, header_bytes = 0;
};

// `text` is the start of a file. The header is the line that names the most `expected_columns`.
TextLayout detect_layout(std::string_view text, const ColumnSynonyms& expected_columns);

}  // namespace skytape
