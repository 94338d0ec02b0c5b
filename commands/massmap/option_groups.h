#pragma once

// Options that several mass-mapping commands have.

#include "commands/framework/options.h"
#include "massmap/api.h"

namespace skytape {

void declare_binning(Options& options, BinOptions& binning);  // all but --pixel-arcmin
void declare_estimator(Options& options, MethodParameters& method);

// The estimator's options, and those of its bounds and its prior.
void declare_method(Options& options, MethodParameters& method,
                    const std::function<bool()>& has_bounds);
void declare_rule(Options& options, CoverageOptions& coverage);  // all but --alpha

}  // namespace skytape
