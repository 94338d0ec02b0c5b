// Transforms with cuFFT. Planning allocates memory, so plans are created in a step's warm-up.

#include <array>
#include <map>
#include <stdexcept>

#include "autograd/array.h"
#include "autograd/functors.h"
#include "base/error.h"
#include "ops/cuda/cufft_library.h"
#include "ops/cuda/device.h"
#include "ops/fourier/fft_kernels.h"

namespace skytape {
namespace gpu {
namespace {

void check_cufft(cufftResult status, const Fft& fft) {
  if (status == CUFFT_SUCCESS) return;
  const std::string description =
      fmt::format("cuFFT, on {} images of {} x {},", fft.image_count, fft.width, fft.height);
  if (status == CUFFT_ALLOC_FAILED) {
    throw OutOfMemory(fmt::format("{} is out of memory: about {} more bytes are needed",
                                  description,
                                  2 * fft.image_count * fft.height * fft.width * sizeof(float)));
  }
  throw std::runtime_error(
      fmt::format("{} failed with cufftResult {}", description, static_cast<int>(status)));
}

class CufftPlan {
 public:
  CufftPlan(CudaDevice& device, const Fft& fft) : library_(get_cufft()) {
    std::array dimensions{narrow(fft.height), narrow(fft.width)};
    check_cufft(library_.create(&handle_), fft);
    // The work area comes from the arena, so that plans share it.
    check_cufft(library_.set_auto_allocation(handle_, 0), fft);
    check_cufft(library_.make_plan(handle_, 2, dimensions.data(), nullptr, 1, 0, nullptr, 1, 0,
                                   fft.is_inverse ? CUFFT_C2R : CUFFT_R2C, narrow(fft.image_count),
                                   &work_bytes_),
                fft);
    // A plan may upload its tables on the default stream, which our stream does not wait for.
    device.wait_for_default_stream();
  }
  CufftPlan(const CufftPlan&) = delete;
  CufftPlan& operator=(const CufftPlan&) = delete;
  ~CufftPlan() { library_.destroy(handle_); }

  void execute(Context& context, const Fft& fft, float* images) const {
    auto* spectra = reinterpret_cast<cufftComplex*>(fft.spectra);
    const auto work_area = context.allocate(work_bytes_);
    check_cufft(library_.set_work_area(handle_, work_area.get()), fft);
    check_cufft(library_.set_stream(handle_, CudaDevice::from_context(context).get_stream()), fft);
    check_cufft(fft.is_inverse ? library_.inverse(handle_, spectra, images)
                               : library_.forward(handle_, images, spectra),
                fft);
  }

 private:
  const CufftLibrary& library_;
  cufftHandle handle_ = 0;
  std::size_t work_bytes_ = 0;
};

using PlanCache =
    std::map<std::array<Index, 4>, CufftPlan>;  // by direction, count, height and width

}  // namespace
}  // namespace gpu

void Fft::on_cuda(Context& context) const {
  gpu::CudaDevice& device = gpu::CudaDevice::from_context(context);
  device.get_stream();  // plans belong to the current GPU
  if (!device.fft_plans) device.fft_plans = std::make_shared<gpu::PlanCache>();
  auto& cache = *static_cast<gpu::PlanCache*>(device.fft_plans.get());
  const gpu::CufftPlan& plan =
      cache.try_emplace({is_inverse, image_count, height, width}, device, *this).first->second;
  if (reinterpret_cast<std::uintptr_t>(images) % sizeof(cufftComplex) == 0) {
    plan.execute(context, *this, images);
    return;
  }
  // cuFFT requires real data to have complex alignment, which a tensor slice may lack.
  const Array<float> aligned(context, image_count * height * width);
  if (!is_inverse) for_each(context, aligned.size(), Scale{1, images, aligned.data()});
  plan.execute(context, *this, aligned.data());
  if (is_inverse) for_each(context, aligned.size(), Scale{1, aligned.data(), images});
}

}  // namespace skytape
