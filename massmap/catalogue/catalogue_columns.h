#pragma once

// Assigns roles to a catalogue's columns, from the options and the survey's profile.

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/record.h"
#include "io/table/table.h"

namespace skytape {

// Column names by role: ra, dec, e1, e2, weight. Omitted roles are found by standard names.
using ColumnNames = std::map<std::string, std::string>;

// Empty fields default to the file's values, or to its survey's profile.
struct CatalogueOptions {
  std::string table;
  bool is_inspection = false;  // takes the first of several tables, and only reports ambiguities
  ColumnNames columns;
  std::vector<std::string> angle_units;  // of RA and Dec, or one for both
  std::string rows;                      // an HDF5 dataset of row numbers, or "all"
  // Each entry is a number or a column. The additive bias may also be "mean".
  std::vector<std::string> multiplicative_bias, additive_bias, response, distortion_rms;
  bool flip_e1 = false;
  std::optional<bool> flip_e2;
};

struct CatalogueColumns {
  enum Role { kRa, kDec, kE1, kE2, kWeight, kM, kC1, kC2, kR11, kR22, kRms, kRoleCount };

  // A column, or one number for all galaxies.
  struct Source {
    std::optional<Index> column;
    double constant = 0;
  };

  // Whether a correction is a mean over the galaxies.
  bool needs_means() const;

  std::array<Source, kRoleCount> sources;  // the response is (R11 + R22) / 2 · (1 - rms²)
  bool subtracts_mean = false;
  bool flip_e1 = false, flip_e2 = false;
  double ra_unit = 0, dec_unit = 0;  // in radians
  bool units_are_assumed = false;
  double max_mean_multiplicative_bias = 0.5;
  std::optional<Index> row_list;
  std::optional<Index> selection;  // a column that is positive in the rows to use
  Record details;                  // the resolved settings, for the summary
};

std::unique_ptr<Table> open_catalogue_table(const TableInput& input,
                                            const CatalogueOptions& options);
bool has_galaxy_columns(const std::string& path);
CatalogueColumns find_catalogue_columns(const Table& table, const CatalogueOptions& options);

}  // namespace skytape
