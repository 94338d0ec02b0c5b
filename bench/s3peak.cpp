// Prints this machine's limits as JSON: float32 operations and bytes read from memory, per second,
// on all threads and the widest vectors.

#include <fmt/format.h>
#include <omp.h>

#include <algorithm>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/s3peak.cpp"
#include <hwy/foreach_target.h>

#include "ops/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skytape::HWY_NAMESPACE {

// Each returns its operation or byte count. `result` prevents dead-code elimination.
double multiply_add(float factor, float& result) {
  constexpr Index kChainCount = 12;  // hides the latency, and fits sixteen registers
  constexpr Index kRoundCount = 20'000'000;
  Vec chains[kChainCount];
  for (Index i = 0; i < kChainCount; ++i) chains[i] = splat(static_cast<float>(i));
  const Vec scale = splat(factor);
  for (Index round = 0; round < kRoundCount; ++round) {
#pragma GCC unroll 12
    for (Vec& chain : chains) chain = hn::MulAdd(chain, scale, scale);
  }
  for (const Vec& chain : chains) result += sum_lanes(chain);
  return 2.0 * kRoundCount * kChainCount * kLanes;
}

double read_memory(const std::vector<float>& values, float& result) {
  constexpr Index kStreamCount = 4;  // one stream does not saturate the memory bandwidth
  const Index length = std::ssize(values) / kStreamCount;
  Vec sums[kStreamCount] = {zero(), zero(), zero(), zero()};
  for (Index i = 0; i < length; i += kLanes) {
#pragma GCC unroll 4
    for (Index s = 0; s < kStreamCount; ++s) {
      sums[s] = hn::Add(sums[s], load(&values[s * length + i]));
    }
  }
  for (const Vec& sum : sums) result += sum_lanes(sum);
  return static_cast<double>(values.size() * sizeof(float));
}

}  // namespace skytape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skytape {
namespace {

HWY_EXPORT(multiply_add);
HWY_EXPORT(read_memory);

// The maximum over several rounds, since other programs can only slow one down.
template <class Work>
double measure_peak_rate(const Work& work) {
  constexpr int kRoundCount = 15;
  double peak_rate = 0;
  for (int round = 0; round < kRoundCount; ++round) {
    double work_count = 0;
    const double start = omp_get_wtime();
#pragma omp parallel reduction(+ : work_count)
    {
      float result = 0;
      work_count += work(result);
      [[maybe_unused]] const volatile float sink = result;
    }
    peak_rate = std::max(peak_rate, work_count / (omp_get_wtime() - start));
  }
  return peak_rate;
}

void print_limits() {
  constexpr Index kFloatCount = Index{1} << 28;  // far more than any cache
  std::vector<std::vector<float>> arrays(omp_get_max_threads());
#pragma omp parallel
  arrays[omp_get_thread_num()].assign(round_up(kFloatCount / std::ssize(arrays), 1024), 1);
  const double flops = measure_peak_rate(
      [&](float& result) { return HWY_DYNAMIC_DISPATCH(multiply_add)(arrays[0][0] / 2, result); });
  const double bytes = measure_peak_rate([&](float& result) {
    return HWY_DYNAMIC_DISPATCH(read_memory)(arrays[omp_get_thread_num()], result);
  });
  fmt::print("{{\"flops\": {:.4g}, \"bytes\": {:.4g}}}\n", flops, bytes);
}

}  // namespace
}  // namespace skytape

int main() { skytape::print_limits(); }
#endif
