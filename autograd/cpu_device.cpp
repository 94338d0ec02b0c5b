#include <cstring>
#include <new>

#include "autograd/device.h"
#include "base/huge_pages.h"

namespace skytape {
namespace {

class CpuDevice final : public Device {
 public:
  Backend backend() const override { return Backend::kCpu; }
  std::string name() const override { return "cpu"; }

  // The padding lets a kernel load a full SIMD vector at the end of any array, and mask it.
  void* allocate(std::size_t bytes) override {
    void* block = ::operator new(bytes + kVectorBytes, std::align_val_t{kVectorBytes});
    advise_huge_pages(block, bytes);
    return block;
  }
  void release(void* block) noexcept override {
    ::operator delete(block, std::align_val_t{kVectorBytes});
  }
  void upload(void* destination, const void* source, std::size_t bytes) override {
    if (bytes > 0) std::memcpy(destination, source, bytes);
  }
  void download(void* destination, const void* source, std::size_t bytes) override {
    upload(destination, source, bytes);
  }
  void clear(void* block, std::size_t bytes) override { std::memset(block, 0, bytes); }
  std::function<void()> record(const std::function<void()>& body) override { return body; }

 private:
  static constexpr std::size_t kVectorBytes = 64;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device() { return std::make_unique<CpuDevice>(); }

}  // namespace skytape
