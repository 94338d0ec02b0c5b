#pragma once

#include "massmap/linear/mode_power.h"
#include "massmap/linear/shear_field.h"

namespace skytape {

struct FittedSpectra {
  SpectrumTables spectra;
  Tensor amplitudes;  // those of SpectrumModel
};

// For each loaded map, the mean of the spectrum models, weighted by their posterior given its
// E-mode power. Pure noise gives a small amplitude, never zero.
FittedSpectra fit_spectra(const ShearField& field);

}  // namespace skytape
