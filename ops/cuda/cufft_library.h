#pragma once

#include <cufft.h>

namespace skytape::gpu {

struct CufftLibrary {
  decltype(&cufftCreate) create;
  decltype(&cufftSetAutoAllocation) set_auto_allocation;
  decltype(&cufftMakePlanMany) make_plan;
  decltype(&cufftSetWorkArea) set_work_area;
  decltype(&cufftSetStream) set_stream;
  decltype(&cufftExecR2C) forward;
  decltype(&cufftExecC2R) inverse;
  decltype(&cufftDestroy) destroy;
};

// Loads cuFFT on first use, so that the programs start on a machine without it.
const CufftLibrary& get_cufft();

}  // namespace skytape::gpu
