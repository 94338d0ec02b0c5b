#pragma once

// Draws the haloes of a batch of mocks. Rows are maps, and columns their haloes.

#include "autograd/launch.h"
#include "base/random.h"
#include "massmap/simulation/halo_profile.h"

namespace skytape {

// The typical halo of a bin of mass and redshift, in pixels.
struct HaloKind {
  float strength, radius, concentration;
};

struct HaloPopulation {
  Random random;
  Index first_kind;    // in the batch's table of kinds
  float min_strength;  // of the haloes that are listed
};

SKYTAPE_PORTABLE inline void draw_halo_shape(Halo& halo, Random random) {
  const float angle = std::numbers::pi_v<float> * random.uniform(10);
  halo.major_x = cosf(angle);
  halo.major_y = sinf(angle);
  halo.elongation = 1 + 0.45F * random.uniform(11);
  halo.concentration *= random.log_uniform(12, 0.6F, 1.65F);
}

SKYTAPE_PORTABLE inline Halo scale_halo_mass(Halo halo, float mass_ratio) {
  halo.strength *= mass_ratio;
  halo.radius *= cbrtf(mass_ratio);
  return halo;
}

// Satellite masses range from the host's divided by this ratio down to the faintest listed halo's.
inline constexpr float kMinHostToSatelliteRatio = 2;

// Samples host positions from an intensity map, and each host's satellite count.
struct DrawHosts {
  const HaloPopulation* populations;
  const HaloKind* kinds;
  const std::int32_t* kind_ends;  // [maps, kind_count]: the running count of hosts
  Index kind_count, height, width;
  const double* cumulative_intensity;
  float half_bin_ratio;
  Halo* hosts;
  float* satellite_counts;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    constexpr float kSatelliteAbundance = 0.03F;
    constexpr Index kPositionCount = Index{1} << 40;
    const HaloPopulation population = populations[i.row];
    const Index kind_index = find_upper_bound(kind_ends + i.row * kind_count, kind_count,
                                              static_cast<std::int32_t>(i.column));
    hosts[i] = {};
    satellite_counts[i] = 0;
    if (kind_index == kind_count) return;
    const HaloKind kind = kinds[population.first_kind + kind_index];
    const Random stream = population.random.make_stream(i.column);
    const double* cumulative = cumulative_intensity + i.row * height * width;
    const double position = cumulative[height * width - 1] *
                            static_cast<double>(stream.uniform_int(0, kPositionCount)) /
                            kPositionCount;
    const Index pixel = find_upper_bound(cumulative, height * width, position);
    const Index row = pixel / width;
    Halo halo = scale_halo_mass({0, 0, kind.strength, kind.radius, kind.concentration},
                                stream.log_uniform(1, 1 / half_bin_ratio, half_bin_ratio));
    halo.x = static_cast<float>(pixel % width) + stream.uniform(2) - 0.5F;
    halo.y = static_cast<float>(row) + stream.uniform(3) - 0.5F;
    draw_halo_shape(halo, stream);
    hosts[i] = halo;
    const float ratio_range = halo.strength / population.min_strength - kMinHostToSatelliteRatio;
    if (ratio_range > 0) {
      satellite_counts[i] = floorf(kSatelliteAbundance * ratio_range + stream.uniform(13));
    }
  }
};
SKYTAPE_KERNEL(ForEach<DrawHosts>);

struct GetLastColumn {
  const double* values;
  Index column_count;
  double* last;

  SKYTAPE_PORTABLE void operator()(Index row) const {
    last[row] = values[(row + 1) * column_count - 1];
  }
};
SKYTAPE_KERNEL(ForEach<GetLastColumn>);

// Subhaloes and close neighbours, distributed along the major axis. Their number falls as 1 / mass.
struct DrawSatellites {
  const HaloPopulation* populations;
  const Halo* hosts;
  const double* satellite_ends;  // [maps, host_count]: the running count of satellites
  Index host_count;
  Halo* satellites;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    const double* ends = satellite_ends + i.row * host_count;
    const Index host_index = find_upper_bound(ends, host_count, static_cast<double>(i.column));
    satellites[i] = {};
    if (host_index == host_count) return;
    const HaloPopulation population = populations[i.row];
    const Halo host = hosts[i.row * host_count + host_index];
    const Index first = host_index > 0 ? static_cast<Index>(ends[host_index - 1]) : 0;
    const Random stream = population.random.make_stream(host_index).make_stream(i.column - first);
    const float ratio_range = host.strength / population.min_strength - kMinHostToSatelliteRatio;
    Halo satellite =
        scale_halo_mass(host, 1 / (kMinHostToSatelliteRatio + ratio_range * stream.uniform(0)));
    const float offset_scale = host.radius * stream.log_uniform(1, 0.25F, 2);
    const float major_offset = 1.4F * offset_scale * stream.normal(2);
    const float minor_offset = 0.6F * offset_scale * stream.normal(3);
    satellite.x += major_offset * host.major_x - minor_offset * host.major_y;
    satellite.y += major_offset * host.major_y + minor_offset * host.major_x;
    satellite.concentration *= powf(host.strength / satellite.strength, 0.08F);
    draw_halo_shape(satellite, stream);
    satellites[i] = satellite;
  }
};
SKYTAPE_KERNEL(ForEach<DrawSatellites>);

}  // namespace skytape
