#include "mapmaking/simulation/drift.h"

#include <cmath>
#include <numbers>

namespace skytape {
namespace {

// Knots of variance v at the rate r have the spectrum v / r · sinc⁴(f / r). With v = r^(1 - slope)
// in each octave, the spectra add up to f^-slope times the value that this returns.
double compute_spectrum_level(double slope) {
  constexpr int kStepsPerOctave = 16;
  double sum = 0;
  for (int step = -40 * kStepsPerOctave; step <= 20 * kStepsPerOctave; ++step) {
    const double x = std::exp2(static_cast<double>(step) / kStepsPerOctave);
    sum +=
        std::pow(x, slope) * std::pow(std::sin(std::numbers::pi * x) / (std::numbers::pi * x), 4);
  }
  return sum / kStepsPerOctave;
}

}  // namespace

Drift::Drift(double knee, double slope, Index samples_per_spin, Index spin_count, Random random) {
  if (knee == 0) return;
  const auto samples = static_cast<double>(samples_per_spin);
  const double level = std::pow(knee / samples, slope) / compute_spectrum_level(slope);
  for (double rate = 1; rate * samples * static_cast<double>(spin_count) > 1; rate /= 2) {
    octaves_.push_back({rate, std::sqrt(level * std::pow(rate, 1 - slope)),
                        random.make_stream(std::ssize(octaves_))});
  }
}

void Drift::add_spin(Index spin, double factor, std::span<double> samples) const {
  for (const auto& [knots_per_sample, rms, random] : octaves_) {
    const double start = random.uniform(-1);  // so that the octaves' knots do not coincide
    Index knot = -2;
    double left = 0;
    double right = 0;
    for (Index i = spin * std::ssize(samples); double& sample : samples) {
      const double position = start + knots_per_sample * static_cast<double>(i++);
      if (const auto next = static_cast<Index>(position); next != knot) {
        left = next == knot + 1 ? right : random.normal(next);
        right = random.normal(next + 1);
        knot = next;
      }
      sample += factor * rms * (left + (position - static_cast<double>(knot)) * (right - left));
    }
  }
}

}  // namespace skytape
