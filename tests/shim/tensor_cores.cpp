#include "tests/shim/tensor_cores.h"

#include <utility>

#include "base/wide_vectors.h"
#include "tests/shim/fibers.h"

namespace skytape::shim {
namespace {

constexpr int kQueueCapacity = 256;
using WarpFragments = std::array<Fragments, kLanes>;

thread_local std::array<WarpFragments, kQueueCapacity> queue;
thread_local int queue_length = 0;  // of the lane that is running

SKYTAPE_WIDE_VECTORS void multiply_add(const WarpFragments& lanes) {
  using Row = float __attribute__((vector_size(32)));
  Row b[8];
  for (int lane = 0; lane < kLanes; ++lane) {
    b[lane % 4][lane / 4] = truncate_to_tf32(lanes[lane].b[0]);
    b[lane % 4 + 4][lane / 4] = truncate_to_tf32(lanes[lane].b[1]);
  }
  for (int row = 0; row < 16; ++row) {
    const Fragments* group = &lanes[4 * (row % 8)];
    const int half = row / 8;
    Row sum{};
    for (int t = 0; t < 4; ++t) {
      sum += truncate_to_tf32(group[t].a[half]) * b[t] +
             truncate_to_tf32(group[t].a[2 + half]) * b[t + 4];
    }
    for (int column = 0; column < 8; ++column) {
      group[column / 2].c[2 * half + column % 2] += sum[column];
    }
  }
}

}  // namespace

void queue_tensor_product(const Fragments& fragments) {
  queue[queue_length++][thread_position.x % kLanes] = fragments;
  if (queue_length == kQueueCapacity) run_tensor_products();
}

void run_tensor_products() {
  const int length = std::exchange(queue_length, 0);
  wait_for_warp();
  for (int i = 0; is_leading_lane() && i < length; ++i) multiply_add(queue[i]);
}

}  // namespace skytape::shim
