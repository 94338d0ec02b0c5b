// Compiles the mass-mapping job's element-wise kernels for the GPU.

#define SKYTAPE_COMPILING_KERNELS

#include "ops/cuda/for_each.cuh"
#include "ops/cuda/sum_rows.cuh"

// After the kernels, which these instantiate.
#include "massmap/bounds/bound_functors.h"
#include "massmap/linear/field_functors.h"
#include "massmap/linear/spectrum_fit_functors.h"
#include "massmap/linear/spectrum_functors.h"
#include "massmap/linear/wiener_functors.h"
#include "massmap/methods/method_functors.h"
#include "massmap/networks/network_functors.h"
#include "massmap/results/score_functors.h"
#include "massmap/simulation/halo_functors.h"
#include "massmap/simulation/mock_functors.h"
