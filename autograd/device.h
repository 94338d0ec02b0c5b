#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace skytape {

enum class Backend : std::uint8_t { kCpu, kCuda };

// Cumulative host-device traffic.
struct TransferCounts {
  std::int64_t sync_count = 0;  // device synchronisations, blocking copies included
  std::int64_t host_to_device_bytes = 0, device_to_host_bytes = 0;
};

// Memory management and launch replay on one processor. launch.h dispatches kernels to it.
class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  virtual Backend backend() const = 0;
  virtual std::string name() const = 0;

  virtual void* allocate(std::size_t bytes) = 0;
  virtual void release(void* block) noexcept = 0;

  // Both copies are ordered after earlier launches. An upload returns as soon as `source` may be
  // reused; a download synchronises the device.
  virtual void upload(void* destination, const void* source, std::size_t bytes) = 0;
  virtual void download(void* destination, const void* source, std::size_t bytes) = 0;

  virtual void clear(void* block, std::size_t bytes) = 0;

  // Both are std::nullopt for a device that shares the host's memory.
  virtual std::optional<std::size_t> get_free_bytes() const { return std::nullopt; }
  virtual std::optional<TransferCounts> get_transfer_counts() const { return std::nullopt; }

  // Returns a function that replays the launches of `body`: a CUDA graph on a GPU.
  virtual std::function<void()> record(const std::function<void()>& body) = 0;
};

std::unique_ptr<Device> make_cpu_device();

}  // namespace skytape
