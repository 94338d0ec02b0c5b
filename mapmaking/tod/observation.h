#pragma once

// The interface between the formats of time-ordered data and the code that turns it into rings.

#include <memory>

#include "mapmaking/rings/rings.h"
#include "mapmaking/tod/quaternion.h"

namespace skytape {

struct TodDetector {
  std::string name;
  Index row = 0;      // in the file
  Quaternion offset;  // from the detector to the boresight, with its polarisation angle
  double efficiency = 1;
  double weight = 1;  // the inverse white-noise variance of a sample
  std::optional<NoiseSpectrum> noise;
};

// Consecutive samples of one detector. The caller sets the sizes.
struct SampleBlock {
  std::vector<Quaternion> boresight;
  std::vector<double> hwp_angle;  // empty without a half-wave plate
  std::vector<double> signal;
  std::vector<std::uint8_t> is_flagged;
};

// One thread's access to one detector's samples.
class SampleReader {
 public:
  virtual ~SampleReader() = default;

  virtual void read(Index first, SampleBlock& block) = 0;

  // An attitude that is fixed to the telescope. It is not a unit quaternion where it is invalid.
  virtual Quaternion read_attitude(Index sample) = 0;

  // The observer's barycentric velocity in km/s, if the observation has one.
  virtual vec3 read_velocity(Index /*sample*/) { return {0, 0, 0}; }
};

// Evenly spaced samples of some detectors. It holds no open file, as there may be thousands.
struct Observation {
  std::string source;
  std::string frame, unit;
  double start_time = 0;   // seconds, from any origin that the observations share
  double sample_rate = 0;  // Hz
  Index sample_count = 0;
  bool is_polarised = true, has_hwp = false, has_velocity = false;
  std::vector<TodDetector> detectors;
  std::function<std::unique_ptr<SampleReader>(const TodDetector&)> open;
};

// NET² (f^slope + knee^slope) / (f^slope + min_frequency^slope), with frequencies in Hz.
struct NoiseParameters {
  double net, knee, min_frequency, slope;

  // Up to the Nyquist frequency. Throws InputError for invalid parameters.
  NoiseSpectrum tabulate(double sample_rate, const std::string& source) const;
};

// From the first and last time of `sample_count` samples, without the time stamps' rounding error.
double compute_sample_rate(double first_time, double last_time, Index sample_count);

}  // namespace skytape
