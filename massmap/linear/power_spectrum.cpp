#include "massmap/linear/power_spectrum.h"

#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "io/table/text_table.h"

namespace skytape {
namespace {

// Unnamed or unknown columns are read as ℓ and C_ℓ, but some names denote other
// quantities. A two-word title also parses as names, so every token must be a known symbol.
void validate_column_names(const std::vector<TableColumn>& columns, const std::string& path) {
  const auto rejected_tokens =
      split("log ln lg logl logell logcl d dl dell k theta sigma err error", " ");
  const auto accepted_tokens = split("ell l multipole c cl p kappa kk", " ");
  std::string rejected_name;
  for (const TableColumn& column : columns) {
    const std::string name = to_lower_case(column.name);
    for (int token_index = 0; const auto token : split(name, "0123456789 _/*^\\${}")) {
      const bool is_rejected = std::ranges::contains(rejected_tokens, token);
      if (!is_rejected && !std::ranges::contains(accepted_tokens, token)) return;
      if (token_index++ == 0 && is_rejected) rejected_name = column.name;
    }
  }
  require(rejected_name.empty(), "{}: has the column {}, but ell and plain C_ell are expected",
          path, rejected_name);
}

}  // namespace

PowerSpectrum::PowerSpectrum(std::vector<double> ell, std::vector<double> power)
    : ell_(std::move(ell)), power_(std::move(power)) {}

PowerSpectrum::PowerSpectrum(const SpectrumModel& model, double pixel_arcmin) {
  for (Index row = 0; row < SpectrumModel::count_table_rows(pixel_arcmin); ++row) {
    ell_.push_back(SpectrumModel::get_table_ell(row));
    power_.push_back(model.compute_power(ell_.back(), pixel_arcmin));
  }
}

PowerSpectrum PowerSpectrum::read(const TableInput& input) {
  const std::string& path = input.name;
  auto [rows, columns] = read_number_rows(input, {{"ell", "l"}, {"cl", "c_ell", "c_l"}});
  validate_column_names(columns, path);
  require(rows[0].size() == 2 && rows.size() >= 2,
          "{}: expected rows of two columns, ell and C_ell, but found {} of {}", path, rows.size(),
          rows[0].size());
  for (const auto& row : rows) {
    require(row[0] >= 0 && row[1] >= 0 && std::isfinite(row[0] + row[1]),
            "{}: the row '{} {}' is negative or not finite", path, row[0], row[1]);
  }
  if (rows.front()[0] > rows.back()[0]) std::ranges::reverse(rows);
  std::vector<double> ell;
  std::vector<double> power;
  double variance = 0;
  double max_power = 0;  // beyond ℓ = 100, where even the CMB's lensing has a tenth of the limit
  for (const auto& row : rows) {
    require(ell.empty() || row[0] > ell.back(), "{}: ell = {} is out of order or duplicated", path,
            row[0]);
    if (!ell.empty()) variance += (row[0] - ell.back()) * row[0] * row[1] / (2 * std::numbers::pi);
    if (row[0] >= 100) max_power = std::max(max_power, row[1]);
    ell.push_back(row[0]);
    power.push_back(row[1]);
  }
  require(ell.back() >= 10, "{}: ends at ell = {}; the first column must be plain multipoles", path,
          ell.back());
  require(variance > 0 && variance < 1 && max_power < 3e-6,
          "{}: this spectrum gives the convergence an rms of {:.3g}; the columns must be ell and "
          "plain C_ell, without a factor ell(ell+1)/2pi",
          path, std::sqrt(variance));
  return {ell, power};
}

}  // namespace skytape
