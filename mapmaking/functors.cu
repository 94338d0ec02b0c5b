// Compiles map-making's SKYTAPE_KERNELs for the GPU.

#include "ops/cuda/reductions.cuh"

// Redefined after the runtime's headers, so that their functors are not instantiated again.
#undef SKYTAPE_KERNEL
#define SKYTAPE_KERNEL(...) template void __VA_ARGS__::on_cuda(Context&) const

#include "mapmaking/cleaning/check_functors.h"
#include "mapmaking/cleaning/glitch_functors.h"
#include "mapmaking/cleaning/subpixel_functors.h"
#include "mapmaking/decoder/grid_functors.h"
#include "mapmaking/scan/map_functors.h"
#include "mapmaking/scan/scan_functors.h"
#include "mapmaking/templates/baseline_functors.h"
#include "mapmaking/templates/solve_functors.h"
#include "mapmaking/templates/template_functors.h"
