#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/pipeline.h"
#include "io/array_view.h"
#include "io/system/files.h"

namespace skytape {

struct TableColumn {
  std::string name, unit;
};

// Consecutive rows of the selected columns. Undefined values are NaN.
struct TableBlock {
  // Rejects the file with the message "<path>: line 12 <cause>".
  [[noreturn]] void reject_row(Index row, std::string cause) const;

  Index first_row = 0;  // not known for text
  Index row_count = 0;
  Index percent = 0;  // progress through the table
  std::vector<std::vector<double>> values;
  std::vector<char> bytes;   // undecoded
  std::vector<Index> lines;  // for text: each row's line index in this block
  Index line_count = 0;
};

// Lists of names that mean the same column.
using ColumnSynonyms = std::vector<std::vector<std::string>>;

// The number of `expected_columns` that have a synonym in `names`.
Index count_matching_columns(const ColumnSynonyms& expected_columns,
                             const std::vector<std::string>& names);

// A table of any length in a FITS, HDF5 or text file, read a block at a time.
class Table {
 public:
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;
  virtual ~Table() = default;

  const std::string& path() const { return path_; }
  const std::string& name() const { return name_; }
  const std::vector<TableColumn>& columns() const { return columns_; }

  // Describes the file, for an error message about a missing column.
  virtual std::string describe_contents() const = 0;

  // The column of the first of `names` that matches, case-insensitively or as a 1-based position.
  std::optional<Index> find_column(const std::vector<std::string>& names) const;

  // Runs `process` on blocks in parallel, and the callbacks that it returns in row order. With
  // `cache_rows`, slowly decoded columns are saved to a temporary file for the next call.
  void for_each_block(const std::vector<Index>& selected,
                      const std::function<Merge(const TableBlock&)>& process,
                      bool cache_rows = false);

 protected:
  explicit Table(std::string path) : path_(std::move(path)) {}

  // Seeks to the first row. Returns whether reading costs much more than copying the values.
  virtual bool start_reading(const std::vector<Index>& selected) = 0;
  // `fetch_block` runs serially, and `decode_block` in parallel.
  virtual bool fetch_block(TableBlock& block) = 0;
  virtual void decode_block(TableBlock& block) const = 0;

  std::string name_;
  std::vector<TableColumn> columns_;
  Index header_line_count_ = 0;

 private:
  std::string path_;
  TemporaryFile spool_{nullptr, nullptr};
};

struct TableSelector {
  std::string name;                 // a FITS extension or HDU number, or an HDF5 group or dataset
  ColumnSynonyms expected_columns;  // without `name`, the best-matching table is selected
  std::string preferred_suffix;     // of a name, which breaks a tie
  bool allow_tie = false;           // if false, a tie throws InputError
};

// `source` is FILE or FILE:NAME. `file_kind` describes the expected file in error messages.
std::unique_ptr<Table> open_table(const TableInput& source, TableSelector selector,
                                  const std::string& file_kind);

}  // namespace skytape
