#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "mapmaking/scan/scan.h"

namespace skytape {

// A detector's correlated noise power over its white noise power, at a frequency in Hz.
using NoiseRatio = std::function<double(double)>;

struct NoiseModel {
  std::vector<NoiseRatio> ratios;  // of each detector
  bool is_fitted = false;          // for any detector
  Record details;
};

// Takes each detector's spectrum from its file. Where there is none, fits (knee / f)^alpha to the
// signal that `make_noise` returns, which must be the data minus the sky.
NoiseModel make_noise_model(const Scan& scan, const std::function<LazySignal()>& make_noise);

// The longest baselines that leave little correlated noise, in seconds; or std::nullopt if ring
// offsets already do.
std::optional<double> choose_baseline_seconds(const Scan& scan, const NoiseModel& noise);

}  // namespace skytape
