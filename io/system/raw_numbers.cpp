#include "io/system/raw_numbers.h"

#include <bit>
#include <cstring>
#include <limits>

#include "base/wide_vectors.h"

namespace skytape {
namespace {

static_assert(std::endian::native == std::endian::little);

struct Half {
  std::uint16_t bits;

  explicit operator float() const {
    const std::uint32_t magnitude = bits & 0x7fffU;
    // Scaling by the difference of the exponents' biases gets subnormal numbers right too.
    float value = std::bit_cast<float>(magnitude << 13U) * 0x1p112F;
    if (magnitude == 0x7c00U) value = std::numeric_limits<float>::infinity();
    if (magnitude > 0x7c00U) value = std::numeric_limits<float>::quiet_NaN();
    return bits == magnitude ? value : -value;
  }
  explicit operator double() const { return static_cast<float>(*this); }
};

template <class Stored, class Bits, class Real>
SKYTAPE_WIDE_VECTORS void decode_as(bool swap_bytes, const char* first, Index stride,
                                    std::span<Real> values) {
  const auto decode = [&](auto step, auto should_swap) {
    Real* __restrict out = values.data();
    for (Index i = 0; i < std::ssize(values); ++i) {
      Bits bits = 0;
      std::memcpy(&bits, first + i * step, sizeof(bits));
      out[i] = static_cast<Real>(std::bit_cast<Stored>(should_swap ? std::byteswap(bits) : bits));
    }
  };
  constexpr std::integral_constant<Index, sizeof(Bits)> kPacked;  // which can be vectorised
  if (stride != kPacked) return decode(stride, swap_bytes);
  swap_bytes ? decode(kPacked, std::true_type()) : decode(kPacked, std::false_type());
}

template <class Bits, class Float, class Real>
void decode_sized(NumberType type, const char* first, Index stride, std::span<Real> values) {
  switch (type.kind) {
    case NumberType::Kind::kFloat:
      return decode_as<Float, Bits>(type.big_endian, first, stride, values);
    case NumberType::Kind::kSigned:
      return decode_as<std::make_signed_t<Bits>, Bits>(type.big_endian, first, stride, values);
    case NumberType::Kind::kUnsigned:
      return decode_as<Bits, Bits>(type.big_endian, first, stride, values);
  }
}

}  // namespace

template <class Real>
void decode_numbers(NumberType type, const char* first, Index stride, std::span<Real> values) {
  switch (type.bytes) {
    case 1:
      return decode_sized<std::uint8_t, std::uint8_t>(type, first, stride, values);
    case 2:
      return decode_sized<std::uint16_t, Half>(type, first, stride, values);
    case 4:
      return decode_sized<std::uint32_t, float>(type, first, stride, values);
    default:
      return decode_sized<std::uint64_t, double>(type, first, stride, values);
  }
}

template void decode_numbers(NumberType, const char*, Index, std::span<float>);
template void decode_numbers(NumberType, const char*, Index, std::span<double>);

}  // namespace skytape
