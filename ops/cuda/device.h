#pragma once

#include <cuda_runtime_api.h>

#include <vector>

#include "autograd/context.h"
#include "base/portable.h"

namespace skytape::gpu {

// Throws unless `status` is cudaSuccess. `action` describes the call in the error message.
void check_cuda(cudaError_t status, const char* action);

int count_gpus();  // throws InputError if there is no usable GPU

// One GPU. All work is ordered on one stream, so an arena may reuse a block while the kernels that
// last used it are still queued.
class CudaDevice final : public Device {
 public:
  // Throws InputError, with the reason, if there is no such GPU, or it is too old or busy.
  explicit CudaDevice(int ordinal);
  ~CudaDevice() override;

  static CudaDevice& from_context(Context& context) {
    return static_cast<CudaDevice&>(context.device());
  }

  Backend backend() const override { return Backend::kCuda; }
  std::string name() const override;
  void* allocate(std::size_t bytes) override;
  void release(void* block) noexcept override;
  void upload(void* destination, const void* source, std::size_t bytes) override;
  void download(void* destination, const void* source, std::size_t bytes) override;
  void clear(void* block, std::size_t bytes) override;
  std::optional<std::size_t> get_free_bytes() const override;
  std::optional<TransferCounts> get_transfer_counts() const override { return counts_; }
  std::function<void()> record(const std::function<void()>& body) override;

  // Also makes this GPU the calling thread's current one.
  cudaStream_t get_stream();

  // Waits for all queued work, if there is any.
  void synchronize();
  void wait_for_default_stream();

  std::shared_ptr<void> fft_plans;  // planning is slow, so all filters share them

  Index multiprocessor_count() const { return multiprocessor_count_; }
  std::size_t shared_bytes_limit() const { return shared_bytes_limit_; }

 private:
  // Pinned host memory for asynchronous uploads, reusable after each synchronisation.
  struct StagingBuffer {
    std::byte* data;
    std::size_t capacity, used;
  };

  std::byte* reserve_staging(std::size_t bytes);  // null if it would exceed kMaxStagingBytes
  int get_attribute(cudaDeviceAttr key) const;
  void make_current() const;

  int ordinal_;
  Index multiprocessor_count_ = 0;
  std::size_t shared_bytes_limit_ = 0;
  cudaStream_t stream_ = nullptr;
  std::vector<StagingBuffer> staging_;
  TransferCounts counts_;
  bool has_queued_work_ = false, is_recording_ = false;
};

// Checked conversion of a size to int. Array offsets remain 64-bit.
int narrow(Index size);

}  // namespace skytape::gpu
