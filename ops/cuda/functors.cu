// Compiles every SKYTAPE_KERNEL for the GPU. A header missing here causes a link error.

#define SKYTAPE_COMPILING_KERNELS

#include "ops/cuda/for_each.cuh"
#include "ops/cuda/sum_rows.cuh"

// After the kernels, which these instantiate.
#include "autograd/adam_functors.h"
#include "autograd/functors.h"
#include "ops/channel_functors.h"
#include "ops/crop_functors.h"
#include "ops/elementwise_functors.h"
#include "ops/fourier/fft_kernels.h"
#include "ops/noise_functors.h"
#include "ops/prefix_sum.h"
#include "ops/solvers/quadratic_functors.h"
#include "ops/solvers/smoothness_functors.h"
#include "ops/solvers/solver_functors.h"
