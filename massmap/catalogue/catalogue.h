#pragma once

#include <algorithm>
#include <complex>
#include <functional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "massmap/catalogue/catalogue_columns.h"

namespace skytape {

// An uncorrected row, but with angles in radians.
struct Galaxy {
  double ra, dec, weight;
  std::complex<double> e, additive_bias;
  double multiplicative_bias, response;
};

// A block of galaxies, stored by column so that loops over them are vectorised.
struct GalaxyBlock {
  Galaxy operator[](Index i) const {
    using enum CatalogueColumns::Role;
    return {.ra = values[kRa][i] * ra_unit,
            .dec = values[kDec][i] * dec_unit,
            .weight = values[kWeight][i],
            .e = {values[kE1][i], values[kE2][i]},
            .additive_bias = {values[kC1][i], values[kC2][i]},
            .multiplicative_bias = values[kM][i],
            .response = (values[kR11][i] + values[kR22][i]) / 2 * (1 - square(values[kRms][i]))};
  }

  Index count = 0;
  std::array<const double*, CatalogueColumns::kRoleCount> values{};
  double ra_unit = 1, dec_unit = 1;
};

// Weighted sums over galaxies, for the corrections that are means.
struct CorrectionSums {
  static CorrectionSums from_galaxies(const GalaxyBlock& galaxies);

  void add(const CorrectionSums& other) {
    weight += other.weight;
    multiplicative_bias += other.multiplicative_bias;
    response += other.response;
    e += other.e;
    additive_bias += other.additive_bias;
    max_response_leverage = std::max(max_response_leverage, other.max_response_leverage);
  }

  double weight = 0, multiplicative_bias = 0, response = 0;
  std::complex<double> e, additive_bias;
  double max_response_leverage = 0;  // the largest w |R| among responses far from 1
};

// γ = (e / R - c) / (1 + m), in the sky frame: x = -RA and y = +Dec.
struct ShearEstimator {
  std::complex<double> operator()(const Galaxy& galaxy) const {
    const std::complex<double> shear = galaxy.e * inverse_response - galaxy.additive_bias - mean;
    return {shear.real() * factor_1, shear.imag() * factor_2};
  }

  double inverse_response = 1;
  std::complex<double> mean;
  double factor_1 = 1, factor_2 = 1;  // ±1 / (1 + m)
  Record details;
};

// A FITS, HDF5 or text table of galaxies, read a block at a time.
class Catalogue {
 public:
  Catalogue(const TableInput& input, const CatalogueOptions& options,
            Progress progress = ignore_progress);

  const std::string& path() const { return table_->path(); }
  const CatalogueColumns& columns() const { return columns_; }

  // As Table::for_each_block. Skips rows with an undefined value or zero weight, and returns how
  // many those are. A block is valid until its merge has run.
  Index for_each_block(const std::function<Merge(const GalaxyBlock&)>& process,
                       bool will_reread = false);

  // Reads the table again, and throws InputError with the row of the first usable galaxy for which
  // `find_error` returns a message.
  void reject_first_match(
      const std::function<std::optional<std::string>(const Galaxy&)>& find_error);

  // The sums may be empty unless columns().needs_means().
  ShearEstimator make_estimator(CorrectionSums sums);

 private:
  void read_row_list(Index column);
  using Buffers = std::array<std::vector<double>, CatalogueColumns::kRoleCount>;
  GalaxyBlock view_rows(const TableBlock& block, Buffers& buffers) const;
  bool is_selected(const TableBlock& block, Index index) const;
  Index filter_usable(const TableBlock& block, GalaxyBlock& galaxies, Buffers& buffers) const;

  std::unique_ptr<Table> table_;
  CatalogueColumns columns_;
  Progress progress_;
  std::vector<Index> column_indices_;
  std::vector<bool> is_listed_;  // by row, up to the last listed one
};

}  // namespace skytape
