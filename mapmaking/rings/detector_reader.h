#pragma once

#include <string>
#include <vector>

#include "mapmaking/rings/rings.h"

namespace skytape {

// A ring file, or a JSON file that names Planck's own files.
Rings read_detector(const RingInput& input);

struct RingSelection {
  std::vector<double> weights;        // a factor for each detector, or none
  std::vector<TableInput> bad_rings;  // ring numbers to drop: one list for all, or one each
  Index ring_step = 1;                // keeps the rings whose number is a multiple of this
};

void apply_selection(const RingSelection& selection, std::vector<Rings>& detectors);

}  // namespace skytape
