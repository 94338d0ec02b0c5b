#include "massmap/catalogue/catalogue_columns.h"

#include <algorithm>
#include <cmath>

#include "io/angle_unit.h"
#include "io/file_format.h"
#include "massmap/catalogue/survey_profiles.h"

namespace skytape {
namespace {

using Names = std::vector<std::string>;
using enum CatalogueColumns::Role;

constexpr std::array<const char*, 5> kMainRoles{"ra", "dec", "e1", "e2", "weight"};

ColumnSynonyms make_column_synonyms(const ColumnNames& requested) {
  ColumnSynonyms names{{"ra", "alpha_j2000", "raj2000", "i_ra", "ra_gal", "ra_deg", "ra_rad",
                        "ra_j2000", "ira", "coord_ra", "right_ascension"},
                       {"dec", "delta_j2000", "decj2000", "dej2000", "i_dec", "dec_gal", "dec_deg",
                        "dec_rad", "dec_j2000", "idec", "coord_dec", "declination"},
                       {"e1", "e_1", "g1", "g_1", "gamma1", "gamma_1", "shear1", "shear_1"},
                       {"e2", "e_2", "g2", "g_2", "gamma2", "gamma_2", "shear2", "shear_2"},
                       {"weight", "weights", "w", "wt", "wgt", "shear_weight", "shape_weight",
                        "e_weight", "lensfit_weight", "recal_weight", "nhweight_int"}};
  for (const SurveyProfile& profile : get_survey_profiles()) {
    if (std::ranges::contains(names[kE1], profile.ellipticity[0])) continue;
    names[kE1].push_back(profile.ellipticity[0]);
    names[kE2].push_back(profile.ellipticity[1]);
  }
  for (const auto& [role, name] : requested) {
    const auto found = std::ranges::find(kMainRoles, role);
    require(found != kMainRoles.end(), "`columns` takes ra, dec, e1, e2 and weight, not '{}'",
            role);
    names[found - kMainRoles.begin()] = {name};
  }
  return names;
}

// Whether a name such as w_iv or Weight_LF suggests weights.
bool suggests_weight(const std::string& name) {
  const std::string lower = to_lower_case(name);
  const auto tokens = split(lower, "_ .-");
  const auto abbreviations = split("w wt wgt wght ivar invvar", " ");
  return lower.contains("weight") ||
         std::ranges::find_first_of(tokens, abbreviations) != tokens.end();
}

// Builds CatalogueColumns from a table and the options.
class ColumnResolver {
 public:
  ColumnResolver(const Table& table, const CatalogueOptions& options)
      : table_(table), options_(options) {}

  CatalogueColumns resolve() {
    find_main_columns();
    find_units();
    if (!profile_->name.empty()) resolved_.details.emplace_back("survey", profile_->name);
    find_rows();
    find_response();
    find_biases();
    find_signs();
    report_corrections();
    return resolved_;
  }

 private:
  const TableColumn& get_column(Index role) const {
    return table_.columns()[*resolved_.sources[role].column];
  }

  // Prevents pairing e1 with g2.
  void select_first_pair(Names& first, Names& second) const {
    for (std::size_t i = 0; first.size() == second.size() && i < first.size(); ++i) {
      if (!table_.find_column({first[i]}) || !table_.find_column({second[i]})) continue;
      first = {first[i]};
      second = {second[i]};
    }
  }

  // An inspection records the message instead of throwing.
  void require_option(bool is_resolved, const std::string& message) {
    require(is_resolved || options_.is_inspection, "{}: {}", table_.path(), message);
    if (!is_resolved) messages_.push_back(message);
  }

  bool allows_unit_weights() {
    if (const auto requested = options_.columns.find("weight");
        requested != options_.columns.end()) {
      return equals_ignore_case(requested->second, "none");
    }
    for (const TableColumn& other : table_.columns()) {
      const bool is_in_other_group = other.name.contains('/');
      require_option(
          is_in_other_group || !suggests_weight(other.name),
          fmt::format(
              "its column {0} may hold the weights; pass `columns` weight={0} or weight=none",
              other.name));
    }
    return true;
  }

  void find_main_columns() {
    ColumnSynonyms candidates = make_column_synonyms(options_.columns);
    select_first_pair(candidates[kE1], candidates[kE2]);
    Names names;
    for (Index role = kRa; role <= kWeight; ++role) {
      if (role == kWeight) {
        profile_ = &match_survey_profile(table_, get_column(kE1).name, get_column(kE2).name);
        if (!profile_->weight.empty() && !options_.columns.contains("weight")) {
          candidates[role].insert(candidates[role].begin(), profile_->weight);
        }
      }
      const auto found = table_.find_column(candidates[role]);
      resolved_.sources[role] = {found, 1};  // without a column, all weights are 1
      if (!found && role == kWeight && allows_unit_weights()) continue;
      require(found.has_value(),
              "{}: is not a galaxy catalogue with a column for {} ({}): it holds {}; name the "
              "column with `columns` {}=NAME",
              table_.path(), kMainRoles[role], join(candidates[role], ", "),
              table_.describe_contents(), kMainRoles[role]);
      for (Index other = kRa; other < role; ++other) {
        require(resolved_.sources[other].column != found, "{}: column {} cannot be both {} and {}",
                table_.path(), get_column(role).name, kMainRoles[other], kMainRoles[role]);
      }
      names.push_back(get_column(role).name);
    }
    if (!table_.name().empty()) resolved_.details.emplace_back("table", table_.name());
    resolved_.details.emplace_back("columns", join(names, ","));
  }

  void find_units() {
    resolved_.units_are_assumed = true;
    bool is_any_assumed = false;
    Names units;
    for (const Index role : {kRa, kDec}) {
      const auto& [name, column_unit] = get_column(role);
      const std::string suffix = name.substr(name.rfind('_') + 1);
      std::string unit = column_unit.empty() && parse_angle_unit(suffix) ? suffix : column_unit;
      if (const Names& requested = options_.angle_units; !requested.empty()) {
        require(requested.size() <= 2, "`angle_units` takes one or two units, not {}",
                requested.size());
        unit = role == kRa ? requested.front() : requested.back();
        if (role == kDec && requested.size() == 1 &&
            parse_angle_unit(unit) == parse_angle_unit("h")) {
          unit = "deg";
        }
      }
      resolved_.units_are_assumed = resolved_.units_are_assumed && unit.empty();
      is_any_assumed = is_any_assumed || unit.empty();
      units.push_back(unit.empty() ? "deg" : unit);
      const auto radians = parse_angle_unit(units.back());
      require(radians.has_value(),
              "{}: column {} has the unit '{}'; `angle_units` takes deg, rad, hourangle, arcmin "
              "or arcsec",
              table_.path(), name, unit);
      (role == kRa ? resolved_.ra_unit : resolved_.dec_unit) = *radians;
    }
    const bool is_standard =
        resolved_.dec_unit == kRadiansPerDegree &&
        (resolved_.ra_unit == kRadiansPerDegree || resolved_.ra_unit == parse_angle_unit("h"));
    require(is_standard || !is_any_assumed,
            "{}: only one of {} and {} states its unit; pass `angle_units`", table_.path(),
            get_column(kRa).name, get_column(kDec).name);
    resolved_.details.emplace_back(
        "angle_units", join(units, ",") + (resolved_.units_are_assumed ? " (assumed)" : ""));
  }

  void find_rows() {
    require(options_.rows.empty() || (std::filesystem::exists(table_.path()) &&
                                      detect_format(table_.path()) == FileFormat::kHdf5),
            "{}: `rows` applies only to HDF5", table_.path());
    if (!profile_->selection.empty()) {
      resolved_.selection = table_.find_column({profile_->selection});
    }
    if (resolved_.selection) resolved_.details.emplace_back("selection", profile_->selection);
    std::string name = options_.rows;
    if (name.empty() && !profile_->row_list.empty()) {
      if (table_.find_column({profile_->row_list})) name = profile_->row_list;
      require_option(
          !name.empty() || !table_.name().ends_with(profile_->indexed_table),
          fmt::format("has {}'s shapes, but not the selection {}; open the index file {} "
                      "instead, or pass `rows` all if the rows are already selected",
                      profile_->name, profile_->row_list, profile_->index_file));
    }
    if (name.empty() || name == "all") return;
    resolved_.row_list = table_.find_column({std::string(trim(name, "/"))});
    require(resolved_.row_list.has_value(), "{}: has no list of rows {}", table_.path(), name);
    resolved_.details.emplace_back("row_list", name);
  }

  // A single token applies to both components.
  void assign_sources(const Names& tokens, Index first, Index last, const char* option,
                      const char* label) {
    if (tokens.empty()) return;
    require(std::ssize(tokens) <= last - first + 1, "{} takes {}, not '{}'", option,
            first == last ? "one number or column" : "one or two numbers or columns",
            join(tokens, ","));
    for (const Index role : {first, last}) {
      const std::string& token = role == first ? tokens.front() : tokens.back();
      const auto number = parse_number<double>(token);
      resolved_.sources[role] = {number ? std::nullopt : table_.find_column({token}),
                                 number.value_or(0)};
      require(number ? std::isfinite(*number) : resolved_.sources[role].column.has_value(),
              "{}: has no column {}, but holds {}; pass a number or a column to {}", table_.path(),
              token, table_.describe_contents(), option);
    }
    corrections_.push_back(fmt::format("{} {}", label, join(tokens, ",")));
  }

  // The option's entries if it was given, or else the profile's if the table has their columns.
  Names choose_entries(const Names& requested, const Names& defaults) const {
    if (!requested.empty() || defaults.empty()) return requested;
    const bool is_literal = defaults[0] == "mean" || parse_number<double>(defaults[0]);
    return is_literal || has_columns(table_, defaults) ? defaults : Names();
  }

  // A name alone neither proves that columns are a correction nor that it is still to be applied.
  void reject_ambiguous(const std::vector<Names>& candidates, const char* description,
                        const char* option, const char* option_to_ignore) {
    for (const Names& names : candidates) {
      require_option(profile_->is_calibrated || !has_columns(table_, names),
                     fmt::format("is ambiguous: {0} may be {1}; pass {2} {0} to apply it, or {3} "
                                 "to ignore it",
                                 join(names, ","), description, option, option_to_ignore));
    }
  }

  void find_response() {
    const bool is_requested = !options_.response.empty() || !options_.distortion_rms.empty();
    const Names response =
        is_requested ? options_.response : choose_entries({}, profile_->response);
    const Names rms =
        is_requested ? options_.distortion_rms : choose_entries({}, profile_->distortion_rms);
    require(response.empty() || rms.empty(),
            "`response` and `distortion_rms` both set the response; pass one");
    if (response.empty() && rms.empty()) {
      const std::string e1_name = to_lower_case(get_column(kE1).name);
      require_option(
          !profile_->needs_response && !e1_name.contains("regauss") &&
              !e1_name.contains("distortion"),
          fmt::format("{} is not a calibrated shear, and no column gives its response; pass "
                      "`distortion_rms` for distortions, or else `response`",
                      get_column(kE1).name));
      reject_ambiguous({{"R11", "R22"}, {"R_11", "R_22"}, {"R_g11", "R_g22"}, {"response"}},
                       "a shear response", "`response`", "`response` 1");
      reject_ambiguous({{"e_rms"}, {"rms_e"}, {"erms"}}, "the rms of distortions",
                       "`distortion_rms`", "`response` 1");
    }
    resolved_.sources[kR11].constant = resolved_.sources[kR22].constant = rms.empty() ? 1 : 2;
    assign_sources(rms, kRms, kRms, "`distortion_rms`", "response 2 (1 - rms^2) from");
    assign_sources(response, kR11, kR22, "`response`", "response");
    for (const Index role : {kR11, kR22}) {
      const auto& [source_column, constant] = resolved_.sources[role];
      require(source_column || constant != 0 || options_.response.size() < 2,
              "`response` takes a decimal point, and no response of 0, not '{}'",
              join(options_.response, ","));
    }
  }

  void find_biases() {
    const Names additive = choose_entries(options_.additive_bias, profile_->additive_bias);
    if (additive.empty()) {
      reject_ambiguous({{"c1", "c2"}, {"c_1", "c_2"}}, "an additive bias", "`additive_bias`",
                       "`additive_bias` 0");
    }
    resolved_.subtracts_mean = additive == Names{"mean"};
    if (resolved_.subtracts_mean) corrections_.emplace_back("mean subtracted");
    if (!resolved_.subtracts_mean) {
      assign_sources(additive, kC1, kC2, "`additive_bias`", "additive bias");
    }

    const Names multiplicative =
        choose_entries(options_.multiplicative_bias, profile_->multiplicative_bias);
    if (multiplicative.empty()) {
      reject_ambiguous({{"m"}, {"m_bias"}, {"bias_m"}, {"mbias"}, {"shear_bias_m"}},
                       "a multiplicative bias", "`multiplicative_bias`", "`multiplicative_bias` 0");
    }
    has_multiplicative_bias_ = !multiplicative.empty();
    if (options_.multiplicative_bias.empty()) {
      resolved_.max_mean_multiplicative_bias = profile_->max_mean_multiplicative_bias;
    }
    assign_sources(multiplicative, kM, kM, "`multiplicative_bias`", "multiplicative bias");
  }

  void find_signs() {
    require_option(options_.flip_e1 || options_.flip_e2 || profile_->flip_e2,
                   fmt::format("the sign of {} is not known for {}; pass `flip_e2` or `no_flip_e2`",
                               get_column(kE2).name, profile_->name));
    resolved_.flip_e1 = options_.flip_e1;
    resolved_.flip_e2 = options_.flip_e2.value_or(profile_->flip_e2.value_or(false));
    if (resolved_.flip_e1) corrections_.emplace_back("e1 negated");
    if (resolved_.flip_e2) corrections_.emplace_back("e2 negated");
  }

  void report_corrections() {
    std::string text = corrections_.empty() ? "none" : join(corrections_, "; ");
    if (!has_multiplicative_bias_ && !profile_->note_without_bias.empty()) {
      text += fmt::format(" ({})", profile_->note_without_bias);
    }
    resolved_.details.emplace_back("corrections", text);
    if (!messages_.empty()) resolved_.details.emplace_back("needs_options", join(messages_, ". "));
  }

  const Table& table_;
  const CatalogueOptions& options_;
  CatalogueColumns resolved_;
  const SurveyProfile* profile_ = nullptr;
  Names corrections_, messages_;
  bool has_multiplicative_bias_ = false;
};

}  // namespace

bool CatalogueColumns::needs_means() const {
  return subtracts_mean || std::any_of(sources.begin() + kM, sources.end(),
                                       [](const Source& source) { return source.column; });
}

std::unique_ptr<Table> open_catalogue_table(const TableInput& input,
                                            const CatalogueOptions& options) {
  ColumnSynonyms expected_columns = make_column_synonyms(options.columns);
  expected_columns.resize(kWeight);
  return open_table(input, {options.table, expected_columns, "unsheared", options.is_inspection},
                    "galaxy catalogue");
}

bool has_galaxy_columns(const std::string& path) {
  const auto table = open_catalogue_table(path, {.is_inspection = true});
  const ColumnSynonyms names = make_column_synonyms({});
  return std::all_of(names.begin(), names.begin() + kWeight, [&](const Names& synonyms) {
    return table->find_column(synonyms).has_value();
  });
}

CatalogueColumns find_catalogue_columns(const Table& table, const CatalogueOptions& options) {
  return ColumnResolver(table, options).resolve();
}

}  // namespace skytape
