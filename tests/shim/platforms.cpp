// Two simulated GPUs for the op tests, and tests of the back end's host code.

#include "ops/elementwise.h"
#include "ops/open_device.h"
#include "tests/runtime/op_checks.h"
#include "tests/shim/fibers.h"
#include "tests/shim/runtime.h"

namespace skytape::testing {
namespace {

std::unique_ptr<Device> open_simulated(const shim::GpuConfig& gpu) {
  shim::simulated_gpu = gpu;
  return open_device("cuda");
}

TEST(CudaDevice, OutOfMemoryGivesTheBytesNeeded) {
  Context context(open_simulated({.memory_bytes = 1000}));
  EXPECT_EQ(get_error_message([&] { return Tensor(context, {300}); }),
            "cuda:0 is out of memory: 1200 more bytes are needed, but 1000 of its 1000 bytes are "
            "free");
}

TEST(CudaDevice, ReleasesIdleBlocksBeforeItRunsOutOfMemory) {
  Context context(open_simulated({.memory_bytes = 1000}));
  for (const Index size : {200, 201}) EXPECT_EQ(Tensor(context, {size}).size(), size);
}

TEST(CudaDevice, RecordsAStepWithLargeBlocksOfNearlyOneSize) {
  constexpr Index kSmallSize = 4'200'000;
  constexpr Index kLargeSize = 4'300'000;
  Context context(open_simulated({}));
  Step step(context, [&] {
    Tensor(context, {kLargeSize}).size();
    Tensor first(context, {kSmallSize});
    const Tensor second(context, {kSmallSize});
    first = {};
    Tensor(context, {kLargeSize}).size();
  });
  EXPECT_EQ(get_error_message([&] { step(); }), "");
}

TEST(CudaDevice, RejectsAGpuWithoutTf32) {
  EXPECT_THROW(open_simulated({.major = 7}), InputError);
  EXPECT_EQ(open_device("auto")->backend(), Backend::kCpu);
}

TEST(CudaDevice, ReplaysAStepWithoutRunningItsBody) {
  Context context(open_simulated({}));
  const Tensor x(context, {1}, {1});
  int call_count = 0;
  Step step(context, [&] {
    ++call_count;
    x.assign(x + x);
  });
  for (int i = 0; i < 5; ++i) step();
  EXPECT_EQ(x.item(), 32);
  EXPECT_EQ(call_count, 2);  // the warm-up and the recording
}

TEST(CudaDevice, RecoversFromAStepThatReadsBack) {
  Context context(open_simulated({}));
  const Tensor x(context, {1}, {3});
  Step step(context, [&] { x.item(); });
  EXPECT_TRUE(get_error_message([&] { step(); }).contains("during a capture"));
  EXPECT_EQ((x + x).item(), 6);
}

TEST(ShimDeathTest, ReportsABarrierThatSomeThreadsSkip) {
  const auto wait_in_first_warp = [] {
    if (shim::thread_position.x < shim::kLanes) shim::wait_for_block();
  };
  shim::simulated_gpu = {};
  EXPECT_DEATH((shim::launch(1, 2 * shim::kLanes, 0, wait_in_first_warp), shim::run_queued_work()),
               "deadlock");
}

TEST(ShimDeathTest, FaultsOnAHostReadOfDeviceMemory) {
  Context context(open_simulated({}));
  const Tensor x(context, {1}, {3});
  ASSERT_EQ(x.item(), 3);
  EXPECT_DEATH(std::printf("%f", *x.data()), "SEGV");
}

TEST(CudaDevice, CountsSynchronisationsAndBytes) {
  Context context(open_simulated({}));
  Tensor sum(context, {2}, {1, 2});
  for (int i = 0; i < 3; ++i) sum = sum + Tensor(context, {2}, {0, static_cast<float>(i)});
  EXPECT_EQ(context.device().get_transfer_counts()->sync_count, 0);
  EXPECT_EQ(sum.read(), (std::vector<float>{1, 5}));
  const TransferCounts counts = *context.device().get_transfer_counts();
  EXPECT_EQ(counts.sync_count, 1);
  EXPECT_EQ(counts.host_to_device_bytes, 32);
  EXPECT_EQ(counts.device_to_host_bytes, 8);
}

}  // namespace

// The small one makes blocks loop over their work; the large one splits sums between blocks.
std::vector<Platform> list_platforms() {
  return {{"small_gpu_forwards",
           [] { return open_simulated({.multiprocessor_count = 1, .shared_bytes = 99 << 10}); }},
          {"large_gpu_backwards",
           [] { return open_simulated({.multiprocessor_count = 132, .is_reversed = true}); }}};
}

}  // namespace skytape::testing
