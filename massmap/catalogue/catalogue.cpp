#include "massmap/catalogue/catalogue.h"

#include <omp.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/wide_vectors.h"
#include "io/angle_unit.h"

namespace skytape {
namespace {

using enum CatalogueColumns::Role;

constexpr double kMaxEllipticity = 9;  // above noisy estimates, below placeholders such as -99
constexpr double kMaxDec = 90.00001 * kRadiansPerDegree;
constexpr double kMaxRa = 720 * kRadiansPerDegree;

bool is_in_range(double value) { return std::abs(value) < kMaxEllipticity; }
bool is_in_range(std::complex<double> value) {
  return is_in_range(value.real()) && is_in_range(value.imag());
}
bool has_valid_position(const Galaxy& g) {
  return std::abs(g.dec) <= kMaxDec && std::abs(g.ra) <= kMaxRa;
}

bool is_usable(const Galaxy& g) {
  return g.weight > 0 && std::isfinite(g.weight + g.response) && has_valid_position(g) &&
         is_in_range(g.e) && is_in_range(g.additive_bias) && is_in_range(g.multiplicative_bias);
}

SKYTAPE_WIDE_VECTORS bool are_between(std::span<const double> values, double low, double high) {
  Index count = 0;
  for (const double value : values) {
    count += static_cast<Index>(value > low) & static_cast<Index>(value < high);
  }
  return count == std::ssize(values);
}

// The fast path, column by column. If it holds, is_usable holds for every galaxy.
bool are_usable(const GalaxyBlock& galaxies, const CatalogueColumns& columns) {
  constexpr double kMaxFinite = 1e100;
  std::array<double, kRoleCount> limits{};
  limits.fill(kMaxEllipticity);
  limits[kRa] = kMaxRa / galaxies.ra_unit;
  limits[kDec] = kMaxDec / galaxies.dec_unit;
  limits[kWeight] = limits[kR11] = limits[kR22] = kMaxFinite;
  for (Index role = 0; role < kRoleCount; ++role) {
    const Index count =
        columns.sources[role].column ? galaxies.count : std::min<Index>(galaxies.count, 1);
    const std::span values(galaxies.values[role], count);
    if (!are_between(values, role == kWeight ? 0 : -limits[role], limits[role])) return false;
  }
  return true;
}

bool is_undefined(const Galaxy& g) {
  return g.weight == 0 ||
         !std::isfinite(g.ra + g.dec + g.weight + g.e.real() + g.e.imag() + g.additive_bias.real() +
                        g.additive_bias.imag() + g.multiplicative_bias + g.response);
}

std::string describe_error(const Galaxy& g) {
  constexpr const char* kHint = "give failed measurements NaN or zero weight";
  if (g.weight < 0) return fmt::format("has the negative weight {}", g.weight);
  if (!has_valid_position(g)) {
    return fmt::format("has RA {:.6g} and a declination of {:.6g} degrees",
                       g.ra / kRadiansPerDegree, g.dec / kRadiansPerDegree);
  }
  if (!is_in_range(g.e)) {
    return fmt::format("has the ellipticity ({}, {}); {}", g.e.real(), g.e.imag(), kHint);
  }
  return fmt::format(
      "has the biases m = {} and c = ({}, {}); {}, or pass `multiplicative_bias` and "
      "`additive_bias`",
      g.multiplicative_bias, g.additive_bias.real(), g.additive_bias.imag(), kHint);
}

// Measured responses are noisy, so a large one matters only if it moves the mean.
double compute_response_leverage(const Galaxy& g) {
  return std::abs(g.response) > 20 ? g.weight * std::abs(g.response) : 0;
}

}  // namespace

CorrectionSums CorrectionSums::from_galaxies(const GalaxyBlock& galaxies) {
  CorrectionSums sums;
  for (Index i = 0; i < galaxies.count; ++i) {
    const Galaxy g = galaxies[i];
    const double w = g.weight;
    sums.add({w, w * g.multiplicative_bias, w * g.response, w * g.e, w * g.additive_bias,
              compute_response_leverage(g)});
  }
  return sums;
}

Catalogue::Catalogue(const TableInput& input, const CatalogueOptions& options, Progress progress)
    : table_(open_catalogue_table(input, options)),
      columns_(find_catalogue_columns(*table_, options)),
      progress_(std::move(progress)) {
  for (const auto& source : columns_.sources) {
    if (source.column && !std::ranges::contains(column_indices_, *source.column)) {
      column_indices_.push_back(*source.column);
    }
  }
  if (columns_.selection) column_indices_.push_back(*columns_.selection);
  if (columns_.row_list) read_row_list(*columns_.row_list);
}

void Catalogue::read_row_list(Index column) {
  constexpr double kMaxRow = 1e10;
  table_->for_each_block({column}, [&](const TableBlock& block) {
    return [&] {
      for (const double number : block.values[0]) {
        const bool is_row = number >= 0 && number < kMaxRow && number == std::floor(number);
        const auto row = static_cast<std::size_t>(is_row ? number : 0);
        if (row >= is_listed_.size()) is_listed_.resize(row + 1);
        require(is_row && !is_listed_[row],
                "{}: {} is not a list of distinct row numbers: it has {}", path(),
                table_->columns()[column].name, number);
        is_listed_[row] = true;
      }
    };
  });
}

// A constant is repeated in its buffer.
GalaxyBlock Catalogue::view_rows(const TableBlock& block, Buffers& buffers) const {
  GalaxyBlock galaxies{block.row_count, {}, columns_.ra_unit, columns_.dec_unit};
  for (Index role = 0; const auto& [column, constant] : columns_.sources) {
    std::vector<double>& buffer = buffers[role];
    buffer.resize(std::max(block.row_count, std::ssize(buffer)), constant);
    galaxies.values[role++] =
        column ? block.values[std::ranges::find(column_indices_, *column) - column_indices_.begin()]
                     .data()
               : buffer.data();
  }
  return galaxies;
}

bool Catalogue::is_selected(const TableBlock& block, Index index) const {
  const Index row = block.first_row + index;
  return (!columns_.row_list || (row < std::ssize(is_listed_) && is_listed_[row])) &&
         (!columns_.selection || block.values.back()[index] > 0);
}

// Returns the number of rows that are dropped.
Index Catalogue::filter_usable(const TableBlock& block, GalaxyBlock& galaxies,
                               Buffers& buffers) const {
  if (!columns_.row_list && !columns_.selection && are_usable(galaxies, columns_)) return 0;
  std::vector<Index> usable_indices;
  usable_indices.reserve(block.row_count);
  Index dropped_count = 0;
  for (Index i = 0; i < block.row_count; ++i) {
    if (!is_selected(block, i)) continue;
    if (is_usable(galaxies[i])) {
      usable_indices.push_back(i);
    } else if (is_undefined(galaxies[i])) {
      ++dropped_count;
    } else {
      block.reject_row(i, describe_error(galaxies[i]));
    }
  }
  galaxies.count = std::ssize(usable_indices);
  for (Index role = 0; role < kRoleCount; ++role) {
    if (!columns_.sources[role].column) continue;
    const double* values = std::exchange(galaxies.values[role], buffers[role].data());
    std::ranges::transform(usable_indices, buffers[role].begin(),
                           [=](Index i) { return values[i]; });
  }
  return dropped_count;
}

Index Catalogue::for_each_block(const std::function<Merge(const GalaxyBlock&)>& process,
                                bool will_reread) {
  std::vector<Buffers> thread_buffers(omp_get_max_threads());
  const char* task = will_reread ? "surveying the catalogue" : "reading the catalogue";
  Index total_dropped = 0;
  Index row_count = 0;
  const auto on_block = [&](const TableBlock& block) -> Merge {
    Buffers& buffers = thread_buffers[omp_get_thread_num()];
    GalaxyBlock galaxies = view_rows(block, buffers);
    const Index dropped_count = filter_usable(block, galaxies, buffers);
    return [&, dropped_count, merge = process(galaxies)] {
      total_dropped += dropped_count;
      row_count += block.row_count;
      merge();
      progress_(task, std::min<Index>(block.percent, 99), 100);
    };
  };
  table_->for_each_block(column_indices_, on_block, will_reread);
  progress_(task, 100, 100);
  require(std::ssize(is_listed_) <= row_count, "{}: has {} rows, but its list of rows reaches {}",
          path(), row_count, std::ssize(is_listed_) - 1);
  return total_dropped;
}

void Catalogue::reject_first_match(
    const std::function<std::optional<std::string>(const Galaxy&)>& find_error) {
  table_->for_each_block(column_indices_, [&](const TableBlock& block) -> Merge {
    Buffers buffers;
    const GalaxyBlock galaxies = view_rows(block, buffers);
    for (Index i = 0; i < block.row_count; ++i) {
      if (!is_selected(block, i) || !is_usable(galaxies[i])) continue;
      if (const auto error = find_error(galaxies[i])) block.reject_row(i, *error);
    }
    return [] {};
  });
}

ShearEstimator Catalogue::make_estimator(CorrectionSums sums) {
  const double max_leverage = 0.01 * sums.weight;
  if (sums.max_response_leverage > max_leverage) {
    reject_first_match([&](const Galaxy& galaxy) -> std::optional<std::string> {
      if (compute_response_leverage(galaxy) <= max_leverage) return std::nullopt;
      return fmt::format(
          "has the response {:g}, which alone changes the mean response by over 0.01; give failed "
          "measurements NaN or zero weight",
          galaxy.response);
    });
  }
  if (!columns_.needs_means()) {
    GalaxyBlock constants{.count = 1};
    for (Index role = 0; role < kRoleCount; ++role) {
      constants.values[role] = &columns_.sources[role].constant;
    }
    sums = CorrectionSums::from_galaxies(constants);
  }
  const double response = sums.response / sums.weight;
  const double m = sums.multiplicative_bias / sums.weight;
  const std::complex<double> mean = columns_.subtracts_mean ? sums.e / sums.response : 0;
  const std::complex<double> c = sums.additive_bias / sums.weight;
  require(response >= 0.05 && response <= 20,
          "{}: the mean response is {:.4g}, outside 0.05 to 20; pass the right `response`", path(),
          response);
  require(
      std::abs(m) <= columns_.max_mean_multiplicative_bias,
      "{}: the mean multiplicative bias m is {:.4g}, but shear is divided by 1 + m with m within "
      "{} of 0; pass the right `multiplicative_bias`, or 0 for none",
      path(), m, columns_.max_mean_multiplicative_bias);
  require(std::abs(c) <= 0.2,
          "{}: the mean additive bias is ({:.4g}, {:.4g}), more than 0.2; pass the right "
          "`additive_bias`",
          path(), c.real(), c.imag());
  Record details;
  if (response != 1) details.emplace_back("response", response);
  if (m != 0) details.emplace_back("multiplicative_bias", m);
  if (c + mean != 0.0) {
    details.emplace_back("additive_bias_1", (c + mean).real());
    details.emplace_back("additive_bias_2", (c + mean).imag());
  }
  return {1 / response, mean, (columns_.flip_e1 ? -1 : 1) / (1 + m),
          (columns_.flip_e2 ? -1 : 1) / (1 + m), details};
}

}  // namespace skytape
