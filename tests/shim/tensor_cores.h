#pragma once

// The tensor cores' warp-wide products. A switch between fibers costs more than a product, so lanes
// queue their fragments, and the warp synchronises once to process them.

#include <array>
#include <bit>

namespace skytape::shim {

// Like the hardware, a product ignores the low bits of an operand that was not rounded.
inline float truncate_to_tf32(float x) {
  return std::bit_cast<float>(std::bit_cast<unsigned>(x) & 0xffffe000U);
}

// One lane's operands of a product; ops/cuda/hardware.cuh gives the layout.
struct Fragments {
  std::array<float, 4> a;
  std::array<float, 2> b;
  float* c;
};

void queue_tensor_product(const Fragments& fragments);

// The whole warp must call this before it reads its sums or waits for anything else.
void run_tensor_products();

}  // namespace skytape::shim
