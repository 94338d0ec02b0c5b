#include "mapmaking/tod/sample_converter.h"

#include "mapmaking/tod/detector_pointing.h"

namespace skytape {
namespace {

// The velocity changes slowly, so it is interpolated between the block's ends.
void subtract_dipole(const OrbitalDipole& dipole, const vec3& first_velocity,
                     const vec3& last_velocity, const DetectorPointing& pointing,
                     std::span<double> signal) {
  const vec3 step =
      (last_velocity - first_velocity) / std::max(1.0, static_cast<double>(signal.size()) - 1);
  for (int i = 0; i < std::ssize(signal); ++i) {
    signal[i] -=
        dipole.evaluate(first_velocity + step * i, {pointing.x[i], pointing.y[i], pointing.z[i]});
  }
}

}  // namespace

void SampleConverter::convert(std::span<const SampleRange> ranges, RingBatch& batch) const {
  constexpr Index kBlockSize = 2048;  // keeps the intermediate columns in cache
  const bool is_polarised = ranges.front().observation->is_polarised;
  Index sample_count = 0;
  for (const SampleRange& range : ranges) sample_count += range.count;
  batch.reset(sample_count, is_polarised, true);
  batch.flagged_count = batch.undefined_count = 0;
  SampleBlock block;
  DetectorPointing pointing;
  Index kept_count = 0;
  for (const auto& [observation, detector, track, range_first, range_count, stream_offset] :
       ranges) {
    const auto reader = observation->open(*detector);
    for (Index first = range_first; first < range_first + range_count; first += kBlockSize) {
      const Index count = std::min(kBlockSize, range_first + range_count - first);
      block.boresight.resize(count);
      block.hwp_angle.resize(observation->has_hwp ? count : 0);
      block.signal.resize(count);
      block.is_flagged.resize(count);
      reader->read(first, block);
      pointing.compute(block, *detector, frame);
      if (dipole) {
        subtract_dipole(*dipole, frame.rotate(reader->read_velocity(first)),
                        frame.rotate(reader->read_velocity(first + count - 1)), pointing,
                        block.signal);
      }
      const auto rings = std::span(batch.ring).subspan(kept_count, count);
      const auto phases = std::span(batch.phase).subspan(kept_count, count);
      track->interpolate(first, rings, phases);
      for (Index i = 0; i < count; ++i) {
        if (block.is_flagged[i] != 0) {
          ++batch.flagged_count;
          continue;
        }
        if (!is_defined(block.signal[i] + pointing.longitude[i] + pointing.q_weight[i])) {
          ++batch.undefined_count;
          continue;
        }
        if (is_polarised) {
          batch.q_weight[kept_count] = static_cast<float>(pointing.q_weight[i]);
          batch.u_weight[kept_count] = static_cast<float>(pointing.u_weight[i]);
        }
        batch.sample[kept_count] = stream_offset + first + i;
        batch.set_row(kept_count++, rings[i],
                      base.zphi2pix(std::max(pointing.z[i], -1.0), pointing.longitude[i]),
                      phases[i], block.signal[i], detector->weight);
      }
    }
  }
  batch.resize(kept_count);
}

}  // namespace skytape
