#include "tests/shim/runtime.h"

#include <cuda_runtime_api.h>
#include <malloc.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tests/shim/fibers.h"
#include "tests/shim/memory.h"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
using SharedWork = std::shared_ptr<std::function<void()>>;  // so that a replay allocates nothing
struct CUgraph_st {
  std::vector<SharedWork> nodes;
};
struct CUgraphExec_st : CUgraph_st {};

namespace skytape::shim {
namespace {

std::unique_ptr<CUgraph_st> captured_graph;
std::vector<SharedWork> queued_work;
thread_local void* shared_memory = nullptr;

void run_grid(int block_count, int thread_count, std::size_t shared_bytes,
              const std::function<void()>& thread_function) {
#pragma omp parallel if (simulated_gpu.is_parallel && block_count > 1)
  {
    grid_size.x = block_count;
    shared_memory = memalign(1024, shared_bytes);
#pragma omp for schedule(guided)
    for (int i = 0; i < block_count; ++i) {
      block_position.x = simulated_gpu.is_reversed ? block_count - 1 - i : i;
      std::memset(shared_memory, 0xff, shared_bytes);
      run_block(
          thread_count, simulated_gpu.is_reversed,
          [](const void* body) { (*static_cast<const std::function<void()>*>(body))(); },
          &thread_function);
    }
    std::free(shared_memory);
  }
}

void add_to_stream(SharedWork work) {
  constexpr std::size_t kMaxQueueLength = 1024;
  queued_work.reserve(kMaxQueueLength);
  queued_work.push_back(std::move(work));
  if (queued_work.size() == kMaxQueueLength) run_queued_work();
}

GpuConfig make_program_gpu() {
  GpuConfig gpu{.is_parallel = true};
  if (const char* bytes = std::getenv("SKYTAPE_SHIM_MEMORY_BYTES")) {
    gpu.memory_bytes = std::stoull(bytes);
  }
  return gpu;
}

cudaError_t check_not_capturing() {
  return is_capturing() ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

}  // namespace

GpuConfig simulated_gpu = make_program_gpu();

bool is_capturing() { return captured_graph != nullptr; }
void* get_shared_memory() { return shared_memory; }

void enqueue(std::function<void()> work) {
  auto shared = std::make_shared<std::function<void()>>(std::move(work));
  if (is_capturing()) return captured_graph->nodes.push_back(std::move(shared));
  add_to_stream(std::move(shared));
}

void run_queued_work() {
  if (queued_work.empty()) return;
  const DeviceAccess access;
  for (const SharedWork& work : queued_work) (*work)();
  queued_work.clear();
}

cudaError_t launch(int block_count, int thread_count, std::size_t shared_bytes,
                   std::function<void()> thread_function) {
  if (block_count < 1 || thread_count < 1 || thread_count > kMaxThreads ||
      thread_count % kLanes != 0 || std::cmp_greater(shared_bytes, simulated_gpu.shared_bytes)) {
    return cudaErrorInvalidConfiguration;
  }
  enqueue([=, thread_function = std::move(thread_function)] {
    run_grid(block_count, thread_count, shared_bytes, thread_function);
  });
  return cudaSuccess;
}

extern "C" {

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorStreamCaptureUnsupported ? "not permitted during a capture"
                                                    : "an invalid argument";
}
cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}
cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}
cudaError_t cudaSetDevice(int device) { return device == 0 ? cudaSuccess : cudaErrorInvalidDevice; }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  *value = 0;
  if (attribute == cudaDevAttrComputeCapabilityMajor) *value = simulated_gpu.major;
  if (attribute == cudaDevAttrMultiProcessorCount) *value = simulated_gpu.multiprocessor_count;
  if (attribute == cudaDevAttrMaxSharedMemoryPerBlockOptin) *value = simulated_gpu.shared_bytes;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = nullptr;
  return cudaSuccess;
}
cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) { return check_not_capturing(); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (!is_capturing() && stream != cudaStreamLegacy) run_queued_work();
  return check_not_capturing();
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *total = simulated_gpu.memory_bytes;
  *free = *total - get_allocated_bytes();
  return cudaSuccess;
}
cudaError_t cudaMalloc(void** block, std::size_t bytes) {
  if (is_capturing()) return check_not_capturing();
  if (get_allocated_bytes() + bytes > simulated_gpu.memory_bytes) return cudaErrorMemoryAllocation;
  *block = allocate_device_block(bytes);
  return cudaSuccess;
}
cudaError_t cudaFree(void* block) {
  run_queued_work();
  free_device_block(block);
  return check_not_capturing();
}
cudaError_t cudaHostAlloc(void** block, std::size_t bytes, unsigned /*flags*/) {
  *block = std::malloc(bytes);
  return check_not_capturing();
}
cudaError_t cudaFreeHost(void* block) {
  std::free(block);
  return check_not_capturing();
}
cudaError_t cudaMemsetAsync(void* block, int value, std::size_t bytes, cudaStream_t /*stream*/) {
  enqueue([=] { std::memset(block, value, bytes); });
  return cudaSuccess;
}
cudaError_t cudaMemcpyAsync(void* destination, const void* source, std::size_t bytes,
                            cudaMemcpyKind /*kind*/, cudaStream_t /*stream*/) {
  enqueue([=] { std::memcpy(destination, source, bytes); });
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t /*stream*/, cudaStreamCaptureMode /*mode*/) {
  if (is_capturing()) return check_not_capturing();
  captured_graph = std::make_unique<CUgraph_st>();
  return cudaSuccess;
}
cudaError_t cudaStreamEndCapture(cudaStream_t /*stream*/, cudaGraph_t* graph) {
  *graph = captured_graph.release();
  return *graph != nullptr ? cudaSuccess : cudaErrorIllegalState;
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* instance, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  *instance = new CUgraphExec_st{*graph};
  return cudaSuccess;
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t /*stream*/) {
  if (is_capturing()) return check_not_capturing();
  for (const auto& node : instance->nodes) add_to_stream(node);
  return cudaSuccess;
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  delete instance;
  return cudaSuccess;
}

}  // extern "C"
}  // namespace skytape::shim
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
