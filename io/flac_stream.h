#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/portable.h"

namespace skytape {

// Decodes a FLAC stream of integers. Two channels are the low and high halves of 64-bit integers.
class FlacStream {
 public:
  using ReadBytes = std::function<void(Index offset, std::span<char>)>;

  // `name` is for messages.
  FlacStream(ReadBytes read_bytes, Index byte_count, std::string name);
  FlacStream(FlacStream&&) noexcept;
  ~FlacStream();

  // Seeks unless `first` follows the previous read. Throws InputError for a damaged or short
  // stream.
  void read(Index first, std::span<double> values);

 private:
  class Decoder;
  std::unique_ptr<Decoder> decoder_;
};

}  // namespace skytape
