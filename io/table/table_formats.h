#pragma once

// Declarations common to the format-specific readers of open_table.

#include "io/table/table.h"

namespace skytape {

// Thrown while a block is decoded, when the number of the lines before it is not yet known.
struct BlockError {
  Index row_index;  // the line or row, from 0 in the block
  std::string cause;
};

// Few enough rows for a block to stay in a core's cache.
inline constexpr Index kBlockRows = 8192;

// Gives the block the rows from `next_row` on, and advances that. False at the end of the table.
inline bool assign_rows(TableBlock& block, Index& next_row, Index row_count) {
  block.first_row = next_row;
  block.row_count = std::min(kBlockRows, row_count - next_row);
  next_row += block.row_count;
  block.percent = 100 * next_row / std::max<Index>(1, row_count);
  return block.row_count > 0;
}

struct TableSummary {
  std::string name;
  std::vector<std::string> columns;
  std::optional<Index> hdu_number;
};

// A table's name, with its HDU number if the name is not unique.
std::string make_table_label(const std::vector<TableSummary>& tables, Index index);

// The index of the selected table, or std::nullopt if there is no table.
std::optional<Index> choose_table(const std::string& path, const std::vector<TableSummary>& tables,
                                  const TableSelector& selector);

// The unit of a column in the YAML that astropy adds to ECSV and HDF5 tables, or "".
std::string find_yaml_unit(const std::vector<std::string>& lines, const std::string& column);

std::unique_ptr<Table> open_array_table(const TableInput& input);
std::unique_ptr<Table> open_fits_table(const std::string& path, const TableSelector& selector);
std::unique_ptr<Table> open_hdf5_table(const std::string& path, const TableSelector& selector);
std::unique_ptr<Table> open_text_table(const std::string& path,
                                       const ColumnSynonyms& expected_columns);

}  // namespace skytape
