#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "base/portable.h"

namespace skytape {

using RandomBits = std::array<std::uint32_t, 4>;

// Philox4x32-10 (Salmon et al. 2011). Its library is not in conda-forge, which clusters build from.
SKYTAPE_PORTABLE inline RandomBits philox(RandomBits x, std::uint32_t key_0, std::uint32_t key_1) {
  for (int round = 0; round < 10; ++round, key_0 += 0x9E3779B9U, key_1 += 0xBB67AE85U) {
    const std::uint64_t a = std::uint64_t{0xD2511F53U} * x[0];
    const std::uint64_t b = std::uint64_t{0xCD9E8D57U} * x[2];
    x = {static_cast<std::uint32_t>(b >> 32U) ^ x[1] ^ key_0, static_cast<std::uint32_t>(b),
         static_cast<std::uint32_t>(a >> 32U) ^ x[3] ^ key_1, static_cast<std::uint32_t>(a)};
  }
  return x;
}

// Counter-based random numbers: a draw depends only on the seed, stream and index, so any thread
// or device can compute any draw, in any order.
class Random {
 public:
  SKYTAPE_PORTABLE explicit Random(std::uint64_t seed) : key_(seed) {}

  // An independent generator for each `stream_id`.
  SKYTAPE_PORTABLE Random make_stream(Index stream_id) const {
    return Random(to_uint64(generate_bits(stream_id, Domain::kStream)));
  }

  // In the open interval (0, 1).
  SKYTAPE_PORTABLE float uniform(Index index) const {
    return to_unit_interval(generate_bits(index, Domain::kDraw)[0]);
  }

  SKYTAPE_PORTABLE float log_uniform(Index index, float low, float high) const {
    return low * powf(high / low, uniform(index));
  }

  // In the range [0, count).
  SKYTAPE_PORTABLE Index uniform_int(Index index, Index count) const {
    return static_cast<Index>(to_uint64(generate_bits(index, Domain::kDraw)) %
                              static_cast<std::uint64_t>(count));
  }

  SKYTAPE_PORTABLE float normal(Index index) const {
    constexpr float kTwoPi = 6.2831853F;
    const Bits word = generate_bits(index, Domain::kDraw);
    return sqrtf(-2 * logf(to_unit_interval(word[0]))) * cosf(kTwoPi * to_unit_interval(word[1]));
  }

  // By inversion for small means, and by the normal limit for large ones.
  Index poisson(Index index, double mean) const {
    if (mean > 100) return std::lround(mean + std::sqrt(mean) * normal(index));
    double remaining_mass = uniform(index);
    double probability = std::exp(-mean);
    Index count = 0;
    while ((remaining_mass -= probability) > 0) probability *= mean / static_cast<double>(++count);
    return count;
  }

 private:
  using Bits = RandomBits;
  enum class Domain : std::uint8_t { kDraw, kStream };

  SKYTAPE_PORTABLE Bits generate_bits(Index index, Domain domain) const {
    const auto counter = static_cast<std::uint64_t>(index);
    return philox({low_word(counter), high_word(counter), static_cast<unsigned>(domain), 0},
                  low_word(key_), high_word(key_));
  }
  SKYTAPE_PORTABLE static std::uint32_t low_word(std::uint64_t x) { return x & 0xffffffffU; }
  SKYTAPE_PORTABLE static std::uint32_t high_word(std::uint64_t x) { return x >> 32U; }
  SKYTAPE_PORTABLE static std::uint64_t to_uint64(const Bits& word) {
    return (std::uint64_t{word[0]} << 32U) | word[1];
  }
  // With 23 bits, the offset of 0.5 that excludes 0 and 1 is exact in float32.
  SKYTAPE_PORTABLE static float to_unit_interval(std::uint32_t word) {
    return (static_cast<float>(word >> 9U) + 0.5F) * 0x1p-23F;
  }

  std::uint64_t key_;
};

}  // namespace skytape
