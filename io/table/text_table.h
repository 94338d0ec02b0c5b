#pragma once

#include <string>
#include <vector>

#include "io/table/table.h"

namespace skytape {

struct NumberRows {
  std::vector<std::vector<double>> rows;
  std::vector<TableColumn> columns;
};

// Reads a numeric table, without its titles, comments and empty columns. If its header names all
// `expected_columns`, returns only those, in that order.
NumberRows read_number_rows(const TableInput& input, const ColumnSynonyms& expected_columns = {});

}  // namespace skytape
