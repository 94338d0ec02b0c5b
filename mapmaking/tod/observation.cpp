#include "mapmaking/tod/observation.h"

#include "base/error.h"

namespace skytape {

NoiseSpectrum NoiseParameters::tabulate(double sample_rate, const std::string& source) const {
  constexpr int kOctaveCount = 32;
  constexpr int kPointsPerOctave = 8;
  require(net > 0 && knee >= 0 && min_frequency >= 0 && slope >= 0 && slope <= 10 &&
              std::isfinite(net + knee + min_frequency),
          "{}: has an invalid noise model: NET {}, knee {} Hz, minimum {} Hz and slope {}", source,
          net, knee, min_frequency, slope);
  NoiseSpectrum spectrum;
  for (int k = -kOctaveCount * kPointsPerOctave; k <= 0; ++k) {
    const double frequency = sample_rate / 2 * std::exp2(static_cast<double>(k) / kPointsPerOctave);
    const double power = std::pow(frequency, slope);
    spectrum.frequency.push_back(frequency);
    spectrum.density.push_back(square(net) * (power + std::pow(knee, slope)) /
                               (power + std::pow(min_frequency, slope)));
  }
  return spectrum;
}

double compute_sample_rate(double first_time, double last_time, Index sample_count) {
  const double rate = static_cast<double>(sample_count - 1) / (last_time - first_time);
  const double scale = std::pow(10, 7 - std::floor(std::log10(rate)));
  return std::round(rate * scale) / scale;
}

}  // namespace skytape
