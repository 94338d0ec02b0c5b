#include "ops/open_device.h"

#include "base/error.h"
#include "base/text.h"

#ifdef SKYTAPE_WITH_CUDA
#include "ops/cuda/device.h"
#endif

namespace skytape {
namespace {

std::unique_ptr<Device> open_gpu([[maybe_unused]] int first_ordinal,
                                 [[maybe_unused]] Index local_rank) {
#ifdef SKYTAPE_WITH_CUDA
  const int usable_count = std::max(1, gpu::count_gpus() - first_ordinal);
  return std::make_unique<gpu::CudaDevice>(first_ordinal +
                                           static_cast<int>(local_rank % usable_count));
#else
  reject("this build has no CUDA back end, which needs nvcc");
#endif
}

int parse_ordinal(const std::string& name) {
  constexpr std::string_view kPrefix = "cuda:";
  if (name == "cuda" || name == "auto") return 0;
  const int ordinal =
      name.starts_with(kPrefix) ? parse_number<int>(name.substr(kPrefix.size())).value_or(-1) : -1;
  require(ordinal >= 0, "`device` takes cpu, cuda, cuda:N or auto, not '{}'", name);
  return ordinal;
}

}  // namespace

std::unique_ptr<Device> open_device(const std::string& name, Index local_rank) {
  if (name == "cpu") return make_cpu_device();
  const int ordinal = parse_ordinal(name);
  try {
    return open_gpu(ordinal, local_rank);
  } catch (const InputError& error) {
    if (name == "auto") return make_cpu_device();
    reject("`device` {}: {}; `device` cpu needs no GPU", name, error.what());
  }
}

}  // namespace skytape
