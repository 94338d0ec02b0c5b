#include "massmap/catalogue/survey_profiles.h"

#include "base/text.h"

namespace skytape {

std::span<const SurveyProfile> get_survey_profiles() {
  static const std::vector<SurveyProfile> kProfiles{
      {.name = "COSMOS", .ellipticity = {"e1iso_rot4_gr_snCal", "e2iso_rot4_gr_snCal"}},
      {.name = "DES Y3",
       .ellipticity = {"e_1", "e_2"},
       .signatures = {{"R11", "R22"}},
       .response = {"R11", "R22"},
       .additive_bias = {"mean"},
       .row_list = "index/select",
       .indexed_table = "unsheared",
       .index_file = "DESY3_indexcat.h5"},
      // These are also Source Extractor's names, so m must have a value that KiDS could have.
      {.name = "KiDS",
       .ellipticity = {"e1", "e2"},
       .signatures = {{"ALPHA_J2000", "DELTA_J2000", "weight"}},
       .multiplicative_bias = {"m"},
       .max_mean_multiplicative_bias = 0.1,
       .note_without_bias = "the file has no m: pass its redshift bin's to `multiplicative_bias`"},
      {.name = "UNIONS",
       .ellipticity = {"e1", "e2"},
       .signatures = {{"w_des"}},
       .weight = "w_des",
       .is_calibrated = true},
      {.name = "DECADE",
       .ellipticity = {"MCAL_G_1_NOSHEAR", "MCAL_G_2_NOSHEAR"},
       .weight = "MCAL_W_NOSHEAR",
       .selection = "MCAL_SEL_NOSHEAR",
       .response = {"R_11", "R_22"},
       .needs_response = true},
      {.name = "HSC Y1",
       .ellipticity = {"ishape_hsm_regauss_e1", "ishape_hsm_regauss_e2"},
       .weight = "ishape_hsm_regauss_derived_shape_weight",
       .distortion_rms = {"ishape_hsm_regauss_derived_rms_e"},
       .additive_bias = {"ishape_hsm_regauss_derived_shear_bias_c1",
                         "ishape_hsm_regauss_derived_shear_bias_c2"},
       .multiplicative_bias = {"ishape_hsm_regauss_derived_shear_bias_m"},
       .needs_response = true,
       .flip_e2 = true},
      {.name = "HSC Y3",
       .ellipticity = {"i_hsmshaperegauss_e1", "i_hsmshaperegauss_e2"},
       .signatures = {{"i_ra", "i_dec"},
                      {"i_hsmshaperegauss_derived_weight"},
                      {"i_hsmshaperegauss_derived_rms_e"}},
       .weight = "i_hsmshaperegauss_derived_weight",
       .selection = "b_mode_mask",
       .distortion_rms = {"i_hsmshaperegauss_derived_rms_e"},
       .additive_bias = {"i_hsmshaperegauss_derived_shear_bias_c1",
                         "i_hsmshaperegauss_derived_shear_bias_c2"},
       .multiplicative_bias = {"i_hsmshaperegauss_derived_shear_bias_m"},
       .needs_response = true,
       .flip_e2 = true},
      // The release has no rms column, so the rms is a typical intrinsic value.
      {.name = "Rubin DP1",
       .ellipticity = {"i_hsmShapeRegauss_e1", "i_hsmShapeRegauss_e2"},
       .signatures = {{"coord_ra", "coord_dec"}},
       .has_distinctive_case = true,
       .distortion_rms = {"0.365"}},
      {.name = "HSC or Rubin",
       .ellipticity = {"i_hsmshaperegauss_e1", "i_hsmshaperegauss_e2"},
       .needs_response = true,
       .flip_e2 = std::nullopt},
      {.name = "Rubin metadetect", .ellipticity = {"gauss_g1", "gauss_g2"}, .needs_response = true},
      {.name = "SuperBIT", .ellipticity = {"g1_Rinv", "g2_Rinv"}, .is_calibrated = true},
      {.name = "Euclid",
       .ellipticity = {"SHE_LENSMC_E1", "SHE_LENSMC_E2"},
       .weight = "SHE_LENSMC_WEIGHT",
       .flip_e2 = std::nullopt}};
  return kProfiles;
}

bool has_columns(const Table& table, const SurveyProfile::Names& names) {
  return std::ranges::all_of(
      names, [&](const std::string& name) { return table.find_column({name}).has_value(); });
}

const SurveyProfile& match_survey_profile(const Table& table, const std::string& e1_name,
                                          const std::string& e2_name) {
  static const SurveyProfile kUnrecognised;
  const auto strip_group = [](const std::string& name) { return name.substr(name.rfind('/') + 1); };
  const std::array names{strip_group(e1_name), strip_group(e2_name)};
  for (const SurveyProfile& profile : get_survey_profiles()) {
    if (!std::ranges::equal(names, profile.ellipticity, equals_ignore_case)) continue;
    const bool has_signature = std::ranges::any_of(
        profile.signatures, [&](const auto& signature) { return has_columns(table, signature); });
    if (has_signature || (profile.has_distinctive_case && names == profile.ellipticity)) {
      return profile;
    }
  }
  return kUnrecognised;
}

}  // namespace skytape
