#include "ops/cuda/device.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <limits>
#include <stdexcept>

#include "base/error.h"

namespace skytape::gpu {
namespace {

constexpr int kMinMajorVersion = 8;  // the first with TF32 tensor cores
constexpr std::size_t kMinStagingBytes = 1U << 20U, kMaxStagingBytes = 64U << 20U;

// For clean-up, which must not throw.
void log_error(cudaError_t status, const char* action) noexcept {
  if (status == cudaSuccess || status == cudaErrorCudartUnloading) return;
  std::fprintf(stderr, "CUDA failed while %s: %s\n", action, cudaGetErrorString(status));
}

}  // namespace

int count_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  require(status != cudaErrorInsufficientDriver, "no NVIDIA driver for CUDA {} or later was found",
          CUDART_VERSION / 1000);
  require(status == cudaSuccess, "no GPU is usable: {}", cudaGetErrorString(status));
  return count;
}

void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // clears the error, which the next launch would otherwise report
  throw std::runtime_error(
      fmt::format("CUDA failed while {}: {}", action, cudaGetErrorString(status)));
}

int narrow(Index size) {
  constexpr Index kLimit = std::numeric_limits<int>::max() - (1 << 16);  // margin for rounding up
  require(size <= kLimit, "dimension {} exceeds the GPU kernels' limit of {}", size, kLimit);
  return static_cast<int>(size);
}

CudaDevice::CudaDevice(int ordinal) : ordinal_(ordinal) {
  const int count = count_gpus();
  require(ordinal < count, "this machine has {} GPUs, numbered from 0", count);
  const int major = get_attribute(cudaDevAttrComputeCapabilityMajor);
  require(major >= kMinMajorVersion, "the GPU has compute capability {}.{}, but {}.0 is needed",
          major, get_attribute(cudaDevAttrComputeCapabilityMinor), kMinMajorVersion);
  multiprocessor_count_ = get_attribute(cudaDevAttrMultiProcessorCount);
  shared_bytes_limit_ = get_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  cudaError_t status = cudaSetDevice(ordinal_);  // fails if out of memory or in exclusive use
  if (status == cudaSuccess) status = cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking);
  cudaGetLastError();
  require(status == cudaSuccess, "the GPU cannot be used: {}", cudaGetErrorString(status));
}

CudaDevice::~CudaDevice() {
  // After a kernel error every call fails, and the first one has already reported it.
  if (cudaStreamSynchronize(stream_) != cudaSuccess) return;
  fft_plans.reset();
  for (const StagingBuffer& buffer : staging_) {
    log_error(cudaFreeHost(buffer.data), "freeing memory");
  }
  log_error(cudaStreamDestroy(stream_), "destroying the stream");
}

std::string CudaDevice::name() const { return fmt::format("cuda:{}", ordinal_); }

int CudaDevice::get_attribute(cudaDeviceAttr key) const {
  int value = 0;
  check_cuda(cudaDeviceGetAttribute(&value, key, ordinal_), "querying a GPU attribute");
  return value;
}

void CudaDevice::make_current() const {
  int current = 0;
  check_cuda(cudaGetDevice(&current), "selecting the GPU");
  if (current != ordinal_) check_cuda(cudaSetDevice(ordinal_), "selecting the GPU");
}

cudaStream_t CudaDevice::get_stream() {
  make_current();
  has_queued_work_ = true;
  return stream_;
}

void CudaDevice::synchronize() {
  if (!has_queued_work_) return;
  check_cuda(cudaStreamSynchronize(stream_), "running kernels");
  ++counts_.sync_count;
  has_queued_work_ = false;
  for (StagingBuffer& buffer : staging_) buffer.used = 0;
}

void CudaDevice::wait_for_default_stream() {
  check_cuda(cudaStreamSynchronize(cudaStreamLegacy), "synchronising the default stream");
  ++counts_.sync_count;
}

std::optional<std::size_t> CudaDevice::get_free_bytes() const {
  make_current();
  std::size_t free_bytes = 0, total_bytes = 0;
  check_cuda(cudaMemGetInfo(&free_bytes, &total_bytes), "querying free memory");
  return free_bytes;
}

void* CudaDevice::allocate(std::size_t bytes) {
  make_current();
  void* block = nullptr;
  const cudaError_t status = cudaMalloc(&block, std::max<std::size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    std::size_t free_bytes = 0, total_bytes = 0;
    check_cuda(cudaMemGetInfo(&free_bytes, &total_bytes), "querying free memory");
    throw OutOfMemory(fmt::format(
        "{} is out of memory: {} more bytes are needed, but {} of its {} bytes are free", name(),
        bytes, free_bytes, total_bytes));
  }
  check_cuda(status, "allocating memory");
  return block;
}

void CudaDevice::release(void* block) noexcept {
  if (std::exchange(has_queued_work_, false)) ++counts_.sync_count;
  if (cudaStreamSynchronize(stream_) == cudaSuccess) log_error(cudaFree(block), "freeing memory");
}

std::byte* CudaDevice::reserve_staging(std::size_t bytes) {
  std::size_t total_capacity = 0;
  for (StagingBuffer& buffer : staging_) {
    total_capacity += buffer.capacity;
    if (buffer.used + bytes > buffer.capacity) continue;
    return buffer.data + std::exchange(buffer.used, buffer.used + bytes);
  }
  const std::size_t capacity = std::max({bytes, total_capacity, kMinStagingBytes});
  if (total_capacity + capacity > kMaxStagingBytes) return nullptr;
  void* data = nullptr;
  check_cuda(cudaHostAlloc(&data, capacity, cudaHostAllocDefault), "allocating pinned host memory");
  return staging_.emplace_back(static_cast<std::byte*>(data), capacity, bytes).data;
}

// A copy from pageable memory may block, so it counts as a synchronisation.
void CudaDevice::upload(void* destination, const void* source, std::size_t bytes) {
  if (is_recording_) throw std::logic_error("a step must not upload during a capture");
  if (bytes == 0) return;
  make_current();
  counts_.host_to_device_bytes += static_cast<Index>(bytes);
  std::byte* staged = reserve_staging(bytes);
  const void* host_data = staged != nullptr ? std::memcpy(staged, source, bytes) : source;
  check_cuda(cudaMemcpyAsync(destination, host_data, bytes, cudaMemcpyHostToDevice, get_stream()),
             "uploading");
  if (staged == nullptr) synchronize();
}

void CudaDevice::download(void* destination, const void* source, std::size_t bytes) {
  if (bytes == 0) return;
  counts_.device_to_host_bytes += static_cast<Index>(bytes);
  check_cuda(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDeviceToHost, get_stream()),
             "downloading");
  synchronize();
}

void CudaDevice::clear(void* block, std::size_t bytes) {
  check_cuda(cudaMemsetAsync(block, 0, bytes, get_stream()), "clearing memory");
}

std::function<void()> CudaDevice::record(const std::function<void()>& body) {
  check_cuda(cudaStreamBeginCapture(get_stream(), cudaStreamCaptureModeThreadLocal),
             "recording a step");
  const ScopedValue recording(is_recording_, true);
  cudaGraph_t graph = nullptr;
  try {
    body();
  } catch (...) {
    if (cudaStreamEndCapture(stream_, &graph) == cudaSuccess) {
      log_error(cudaGraphDestroy(graph), "destroying a graph");
    }
    cudaGetLastError();
    throw;
  }
  check_cuda(cudaStreamEndCapture(stream_, &graph), "recording a step");
  cudaGraphExec_t instance = nullptr;
  const cudaError_t status = cudaGraphInstantiateWithFlags(&instance, graph, 0);
  log_error(cudaGraphDestroy(graph), "destroying a graph");
  check_cuda(status, "building a step's graph");
  const std::shared_ptr<CUgraphExec_st> owner(instance, [](cudaGraphExec_t executable) {
    log_error(cudaGraphExecDestroy(executable), "destroying a graph instance");
  });
  return
      [this, owner] { check_cuda(cudaGraphLaunch(owner.get(), get_stream()), "replaying a step"); };
}

}  // namespace skytape::gpu
