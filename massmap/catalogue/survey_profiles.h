#pragma once

// The conventions of published shear catalogues.

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/table/table.h"

namespace skytape {

struct SurveyProfile {
  using Names = std::vector<std::string>;

  std::string name;

  // A catalogue matches if its ellipticities are these columns and it has every column of one
  // signature, or spells the ellipticities in exactly this letter case where that is distinctive.
  std::array<std::string, 2> ellipticity;
  std::vector<Names> signatures{Names()};
  bool has_distinctive_case = false;

  // Columns or numbers, as the options take them. A column that the file lacks is not applied.
  std::string weight;
  std::string selection;  // rows are used where it is positive
  Names response, distortion_rms, additive_bias, multiplicative_bias;
  double max_mean_multiplicative_bias = 0.5;
  bool needs_response = false;          // the ellipticities are not shears without one
  bool is_calibrated = false;           // correction columns in the file are already applied
  std::optional<bool> flip_e2 = false;  // std::nullopt if the user must state the sign

  // The HDF5 dataset of selected row numbers, which a table whose name ends in `indexed_table`
  // needs, and the file of the release that has it.
  std::string row_list, indexed_table, index_file;

  std::string note_without_bias;  // for the summary, if no multiplicative bias is applied
};

std::span<const SurveyProfile> get_survey_profiles();

// The first profile that matches the table and its chosen ellipticity columns, or one without a
// name that applies nothing.
const SurveyProfile& match_survey_profile(const Table& table, const std::string& e1_name,
                                          const std::string& e2_name);

// Whether each entry is a column of the table.
bool has_columns(const Table& table, const SurveyProfile::Names& names);

}  // namespace skytape
