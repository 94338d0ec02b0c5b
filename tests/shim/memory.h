#pragma once

// The simulated GPU's memory. Host code that accesses it gets a segmentation fault.

#include <cstddef>

namespace skytape::shim {

// A block of NaN. Under AddressSanitizer, the bytes on either side of it are poisoned.
void* allocate_device_block(std::size_t bytes);
void free_device_block(void* block);
std::size_t get_allocated_bytes();

// Makes all device blocks accessible during its lifetime, while queued work runs.
class DeviceAccess {
 public:
  DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
  ~DeviceAccess();
};

}  // namespace skytape::shim
