#pragma once

#include <string>

#include "massmap/bounds/conformal.h"
#include "massmap/maps/lensing_maps.h"

namespace skytape {

// The adjustment of one method's uncalibrated errors on one survey, and its FITS file.
struct Calibration {
  std::string source;  // for messages
  CoverageOptions guarantee;
  Index map_count = 0;
  Index draw_count = 0;  // more than the maps, if each counted as several
  std::string method, fingerprint;
  ShearMaps survey;  // with no shear
  Cube adjustment;

  static Calibration read(const Input<Calibration>& input);
  void write(const std::string& path, Record header) const;

  // All fields but the maps and their geometry, as FITS keywords and from those.
  Record make_file_keywords() const;
  void parse_file_keywords(const Record& header);

  Bounds compute_bounds(const Prediction& prediction) const;

  Record make_keywords() const;
  Record make_summary() const;

  // Throws InputError for another method, model, mask or noise.
  void require_compatible(const std::string& other_method, const std::string& other_fingerprint,
                          const ShearMaps& other_survey) const;
};

}  // namespace skytape
