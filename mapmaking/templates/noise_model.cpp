#include "mapmaking/templates/noise_model.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <ranges>

#include "base/parallel.h"
#include "mapmaking/templates/baselines.h"

namespace skytape {
namespace {

// Interpolates in the logarithms, and takes the spectrum's minimum as the white level.
NoiseRatio interpolate_spectrum(const NoiseSpectrum& spectrum) {
  return [spectrum, white = std::ranges::min(spectrum.density)](double frequency) {
    const auto& [frequencies, densities] = spectrum;
    const Index k = find_upper_bound(frequencies.data(), std::ssize(frequencies), frequency);
    if (k == 0) return densities.front() / white - 1;
    if (k == std::ssize(frequencies)) return densities.back() / white - 1;
    const double fraction =
        std::log(frequency / frequencies[k - 1]) / std::log(frequencies[k] / frequencies[k - 1]);
    return densities[k - 1] * std::pow(densities[k] / densities[k - 1], fraction) / white - 1;
  };
}

// The Allan variance for one averaging time, weighted so that it is constant for white noise.
struct AllanVariance {
  double seconds;
  double sum = 0, count = 0;
};

// Adds one segment's differences, for averaging times that double. Overwrites its arguments.
void add_allan_variances(std::span<double> weights, std::span<double> sums, double seconds,
                         std::vector<AllanVariance>& variances) {
  constexpr double kMinWeight = 1e-9;  // below it, all of an interval's pixels are excluded
  for (std::size_t level = 0, size = weights.size(); size >= 2; ++level, size /= 2, seconds *= 2) {
    if (level == variances.size()) variances.push_back({seconds});
    for (std::size_t k = 0; k < size / 2; ++k) {
      const double first = weights[2 * k];
      const double second = weights[2 * k + 1];
      if (std::min(first, second) > std::max(kMinWeight, std::max(first, second) / 2)) {
        variances[level].sum += square(sums[2 * k] / first - sums[2 * k + 1] / second) * first *
                                second / (first + second);
        ++variances[level].count;
      }
      weights[k] = first + second;
      sums[k] = sums[2 * k] + sums[2 * k + 1];
    }
  }
}

// The Allan variance of the spectrum f^-alpha over that of a unit white one, for a time of 1.
double compute_allan_factor(double alpha) {
  constexpr int kPointCount = 1400;
  constexpr double kLogStep = 0.02;
  double integral = 0;
  for (int k = 0; k < kPointCount; ++k) {
    const double frequency = 30 * std::exp(-kLogStep * k);
    const double angle = std::numbers::pi * frequency;
    integral += kLogStep * std::pow(frequency, 1 - alpha) * square(square(std::sin(angle)) / angle);
  }
  return 4 * integral;
}

struct PowerLaw {
  double knee = 0, alpha = 1;  // the knee is in Hz
};

// A grid search on the logarithms, with a free white level.
PowerLaw fit_power_law(std::vector<AllanVariance> variances) {
  constexpr double kMaxCount = 1000;  // beyond it, the model's error exceeds the sampling error
  constexpr int kKneeCount = 200;
  std::erase_if(variances, [](AllanVariance point) { return point.count < 4 || point.sum <= 0; });
  PowerLaw best;
  if (variances.size() < 3) return best;
  const double min_knee = 0.01 / variances.back().seconds;
  const double max_knee = 4 / variances.front().seconds;
  double min_error = std::numeric_limits<double>::infinity();
  for (int tenths = 5; tenths <= 28; ++tenths) {
    const double alpha = tenths / 10.0;
    const double factor = compute_allan_factor(alpha);
    for (int k = 0; k <= kKneeCount; ++k) {
      const double knee = min_knee * std::pow(max_knee / min_knee, 1.0 * k / kKneeCount);
      Sums<3> sums{};
      for (const auto& [seconds, sum, count] : variances) {
        const double error = std::log(sum / count / (1 + factor * std::pow(knee * seconds, alpha)));
        const double weight = std::min(count, kMaxCount);
        sums = sums + Sums<3>{{weight, weight * error, weight * error * error}};
      }
      const double error = sums[2] - square(sums[1]) / sums[0];
      if (error >= min_error) continue;
      min_error = error;
      best = {knee, alpha};
    }
  }
  return best;
}

double find_min_sample_rate(const Scan& scan) {
  return std::ranges::min(scan.streams | std::views::transform(&TimeStream::sample_rate));
}

constexpr double kMinSamplesPerBaseline = 4;

std::vector<PowerLaw> fit_power_laws(const Scan& scan, const LazySignal& noise) {
  const BaselineLayout layout(scan, kMinSamplesPerBaseline / find_min_sample_rate(scan));
  const Index count = layout.baseline_count();
  const SharedSpan<std::int32_t> baselines = layout.find_baselines(scan);
  const auto sums = scan.sum_to_host(2 * count, [&](const PixelChunk& chunk, double* sum) {
    const Interpolation cells(chunk.context, count, baselines.slice(chunk.first, chunk.size()));
    cells.accumulate_adjoint(nullptr, chunk.weight, sum);
    cells.accumulate_adjoint(chunk.weight, noise(chunk).data(), sum + count);
  });
  std::vector<std::vector<AllanVariance>> variances(scan.detector_count);
  for (const auto [segment, next] : std::views::pairwise(layout.segments())) {
    const Index size = next.first_baseline - segment.first_baseline;
    add_allan_variances(sums.subspan(segment.first_baseline, size),
                        sums.subspan(count + segment.first_baseline, size),
                        segment.samples_per_baseline / scan.streams[segment.detector].sample_rate,
                        variances[segment.detector]);
  }
  std::vector<PowerLaw> laws(scan.detector_count);
  parallel_for(scan.detector_count, [&](Index d) { laws[d] = fit_power_law(variances[d]); });
  return laws;
}

}  // namespace

NoiseModel make_noise_model(const Scan& scan, const std::function<LazySignal()>& make_noise) {
  NoiseModel model;
  std::vector<PowerLaw> laws;
  for (Index d = 0; d < scan.detector_count; ++d) {
    const std::optional<NoiseSpectrum>& spectrum = scan.streams[d].noise;
    if (spectrum && !spectrum->density.empty() && std::ranges::min(spectrum->density) > 0) {
      model.ratios.push_back(interpolate_spectrum(*spectrum));
      continue;
    }
    if (laws.empty()) laws = fit_power_laws(scan, make_noise());
    const PowerLaw law = laws[d];
    model.ratios.emplace_back(
        [law](double frequency) { return std::pow(law.knee / frequency, law.alpha); });
    model.details.emplace_back(scan.make_detector_key("noise_knee_hz", d), law.knee);
    model.details.emplace_back(scan.make_detector_key("noise_alpha", d), law.alpha);
  }
  model.is_fitted = !laws.empty();
  model.details.emplace_back("noise_spectrum", std::string(model.is_fitted ? "fitted" : "file"));
  return model;
}

std::optional<double> choose_baseline_seconds(const Scan& scan, const NoiseModel& noise) {
  // The knee is where correlated and white noise are equal. Shorter baselines gain under 1%.
  constexpr double kKneeCyclesPerBaseline = 0.125;
  constexpr double kStepFactor = 1.1;
  double total_seconds = 0;
  for (const TimeStream& stream : scan.streams) {
    total_seconds += static_cast<double>(stream.sample_count) / stream.sample_rate;
  }
  std::vector<bool> is_observed(scan.detector_count);
  for (const Scan::Ring& ring : scan.rings) is_observed[ring.detector] = true;
  const double max_seconds = total_seconds / static_cast<double>(scan.rings.size()) / 2;
  double seconds = kMinSamplesPerBaseline / find_min_sample_rate(scan);
  while (seconds < max_seconds) {
    for (Index d = 0; d < scan.detector_count; ++d) {
      if (is_observed[d] && noise.ratios[d](kKneeCyclesPerBaseline / seconds) > 1) return seconds;
    }
    seconds *= kStepFactor;
  }
  return scan.has_spin ? std::nullopt : std::optional(seconds);
}

}  // namespace skytape
