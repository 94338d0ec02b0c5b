#include "ops/cuda/cufft_library.h"

#include <dlfcn.h>

#include <string>

#include "base/error.h"

namespace skytape::gpu {
namespace {

// Searches the loader's path, then the build's CUDA toolkit, then the default toolkit directory.
void* open_library() {
  const std::string name = fmt::format("libcufft.so.{}", CUFFT_VER_MAJOR);
  for (const char* directory : {"", SKYTAPE_CUDA_LIBRARY_DIR "/", "/usr/local/cuda/lib64/"}) {
    if (void* library = dlopen((directory + name).c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  }
  reject("Fourier transforms on the GPU need {} ({}); add its directory to LD_LIBRARY_PATH", name,
         dlerror());
}

CufftLibrary load_cufft() {
  void* library = open_library();
  const auto resolve_symbol = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    require(function != nullptr, "the cuFFT library has no symbol {}", name);
  };
  CufftLibrary functions{};
  resolve_symbol(functions.create, "cufftCreate");
  resolve_symbol(functions.set_auto_allocation, "cufftSetAutoAllocation");
  resolve_symbol(functions.make_plan, "cufftMakePlanMany");
  resolve_symbol(functions.set_work_area, "cufftSetWorkArea");
  resolve_symbol(functions.set_stream, "cufftSetStream");
  resolve_symbol(functions.forward, "cufftExecR2C");
  resolve_symbol(functions.inverse, "cufftExecC2R");
  resolve_symbol(functions.destroy, "cufftDestroy");
  return functions;
}

}  // namespace

const CufftLibrary& get_cufft() {
  static const CufftLibrary library = load_cufft();
  return library;
}

}  // namespace skytape::gpu
