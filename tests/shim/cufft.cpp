// Implements cuFFT's API with FFTW, which has the same layout for real transforms.

#include <fftw3.h>

#include <array>
#include <cstdint>
#include <vector>

#include "ops/cuda/cufft_library.h"
#include "tests/shim/runtime.h"

namespace skytape {
namespace {

struct Plan {
  int height, width, count;
  cufftType type;
};
std::vector<Plan> plans;

cufftResult enqueue_transform(cufftHandle handle, cufftType type, float* images,
                              cufftComplex* spectra) {
  const Plan plan = plans.at(handle);
  if (plan.type != type || reinterpret_cast<std::uintptr_t>(images) % sizeof(cufftComplex) != 0) {
    return CUFFT_INVALID_VALUE;
  }
  shim::enqueue([=] {
    const std::array dimensions{plan.height, plan.width};
    const int pixel_count = plan.height * plan.width;
    const int mode_count = plan.height * (plan.width / 2 + 1);
    auto* modes = reinterpret_cast<fftwf_complex*>(spectra);
    fftwf_plan host_plan =
        type == CUFFT_R2C
            ? fftwf_plan_many_dft_r2c(2, dimensions.data(), plan.count, images, nullptr, 1,
                                      pixel_count, modes, nullptr, 1, mode_count, FFTW_ESTIMATE)
            : fftwf_plan_many_dft_c2r(2, dimensions.data(), plan.count, modes, nullptr, 1,
                                      mode_count, images, nullptr, 1, pixel_count, FFTW_ESTIMATE);
    fftwf_execute(host_plan);
    fftwf_destroy_plan(host_plan);
  });
  return CUFFT_SUCCESS;
}

}  // namespace

const gpu::CufftLibrary& gpu::get_cufft() {
  // NOLINTBEGIN(readability-non-const-parameter)
  static const CufftLibrary library{
      .create =
          [](cufftHandle* handle) {
            *handle = static_cast<cufftHandle>(plans.size());
            plans.emplace_back();
            return CUFFT_SUCCESS;
          },
      .set_auto_allocation = [](cufftHandle, int) { return CUFFT_SUCCESS; },
      .make_plan =
          [](cufftHandle handle, int rank, int* dimensions, int* in_layout, int, int,
             int* out_layout, int, int, cufftType type, int count, std::size_t* work_bytes) {
            if (shim::is_capturing() || rank != 2 || in_layout != nullptr ||
                out_layout != nullptr) {
              return CUFFT_NOT_SUPPORTED;
            }
            plans.at(handle) = {dimensions[0], dimensions[1], count, type};
            *work_bytes = sizeof(float) * count * dimensions[0] * dimensions[1];
            return CUFFT_SUCCESS;
          },
      .set_work_area = [](cufftHandle, void*) { return CUFFT_SUCCESS; },
      .set_stream = [](cufftHandle, cudaStream_t) { return CUFFT_SUCCESS; },
      .forward =
          [](cufftHandle handle, float* images, cufftComplex* spectra) {
            return enqueue_transform(handle, CUFFT_R2C, images, spectra);
          },
      .inverse =
          [](cufftHandle handle, cufftComplex* spectra, float* images) {
            return enqueue_transform(handle, CUFFT_C2R, images, spectra);
          },
      .destroy = [](cufftHandle) { return CUFFT_SUCCESS; }};
  // NOLINTEND(readability-non-const-parameter)
  return library;
}

}  // namespace skytape
