#pragma once

// Observations are offset from their pixel's centre, and neighbouring rings have similar offsets,
// so the crossing loss confuses the sky's gradient with side lobes.

#include "mapmaking/scan/local_sky.h"
#include "mapmaking/templates/template_fit.h"

namespace skytape {

// Fits the local sky's variation jointly with the offsets of `fit`. If the data hold it, this
// subtracts it from the scan's differences, lowers the weights of pixels whose contrast leaves a
// larger residual, and returns the gradient's amplitude; otherwise it returns zero. Neither change
// moves a pixel's sky, but `fit` must not be refined afterwards.
double remove_subpixel_structure(Scan& scan, TemplateFit& fit, SharedSpan<LocalSky> sky);

}  // namespace skytape
