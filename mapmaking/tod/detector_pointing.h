#pragma once

#include "mapmaking/tod/observation.h"

namespace skytape {

// A detector's line of sight and Stokes weights for a block of samples. They are NaN where the
// boresight is invalid.
struct DetectorPointing {
  std::vector<double> x, y, z;
  std::vector<double> longitude;  // from 0 to 2π
  std::vector<double> q_weight, u_weight;

  // `frame` rotates the boresight's frame into the map's.
  void compute(const SampleBlock& block, const TodDetector& detector, const Quaternion& frame);
};

// The same rotation as make_frame_rotation.
Quaternion make_frame_quaternion(const std::string& from, const std::string& to);

}  // namespace skytape
