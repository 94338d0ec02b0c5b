// The real devices: each vector target that this CPU can run, and the GPU if there is one.

#include <hwy/targets.h>
#include <omp.h>

#include "ops/open_device.h"
#include "tests/runtime/op_checks.h"

namespace skytape::testing {
namespace {

bool has_gpu() { return open_device("auto")->backend() == Backend::kCuda; }

std::string get_open_error(const std::string& name) {
  return get_error_message<InputError>([&] { open_device(name); });
}

TEST(OpenDevice, RejectsAnUnknownName) {
  for (const char* name : {"gpu", "", "cuda:", "cuda:x", "cuda:-1", "cuda0"}) {
    EXPECT_TRUE(get_open_error(name).contains("`device`")) << name;
  }
}

TEST(OpenDevice, NamesAMissingGpu) {
  EXPECT_TRUE(get_open_error("cuda:999").starts_with("`device` cuda:999: "));
}

TEST(OpenDevice, AutoSelectsTheCpuExactlyWhenCudaIsRejected) {
  EXPECT_EQ(has_gpu(), get_open_error("cuda").empty());
}

}  // namespace

std::vector<Platform> list_platforms() {
  std::vector<Platform> result;
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    for (const int thread_count : {1, 3}) {
      result.push_back({fmt::format("{}_threads{}", hwy::TargetName(target), thread_count), [=] {
                          hwy::SetSupportedTargetsForTest(target);
                          omp_set_num_threads(thread_count);
                          return make_cpu_device();
                        }});
    }
  }
  if (has_gpu()) result.push_back({"cuda", [] { return open_device("cuda"); }});
  return result;
}

}  // namespace skytape::testing
