#pragma once

#include <cstring>
#include <span>
#include <type_traits>

#include "base/portable.h"
#include "base/uninitialised_vector.h"

namespace skytape {

// Serialises arrays of trivially copyable values for another rank, which unpacks them in order.
class MessageBuffer {
 public:
  MessageBuffer() = default;
  template <class... Arrays>
  static MessageBuffer from_arrays(const Arrays&... arrays) {
    MessageBuffer buffer;
    buffer.bytes.reserve(((sizeof(Index) + std::span(arrays).size_bytes()) + ...));
    (buffer.pack(arrays), ...);
    return buffer;
  }

  template <class Array>
  void pack(const Array& values) {
    static_assert(std::is_trivially_copyable_v<typename Array::value_type>);
    const Index count = std::ssize(values);
    append(&count, sizeof(count));
    append(values.data(), std::span(values).size_bytes());
  }

  template <class... Arrays>
  void unpack(Arrays&... arrays) {
    (unpack_array(arrays), ...);
  }

  bool has_unread_data() const { return read_offset_ < bytes.size(); }

  UninitialisedVector<std::byte> bytes;

 private:
  void append(const void* source, std::size_t size) {
    bytes.resize(bytes.size() + size);
    if (size > 0) std::memcpy(&bytes[bytes.size() - size], source, size);
  }

  void extract(void* destination, std::size_t size) {
    if (size > 0) std::memcpy(destination, &bytes[read_offset_], size);
    read_offset_ += size;
  }

  template <class Array>
  void unpack_array(Array& values) {
    Index count = 0;
    extract(&count, sizeof(count));
    values.resize(count);
    extract(values.data(), std::span(values).size_bytes());
  }

  std::size_t read_offset_ = 0;
};

}  // namespace skytape
