#include "massmap/simulation/haloes.h"

#include <bit>
#include <map>

#include "ops/prefix_sum.h"

namespace skytape {

namespace {

// Keeps three leading bits. The arena reuses blocks by size, so sizes must repeat between draws.
Index round_up_capacity(Index count) {
  return round_up(count,
                  std::max<Index>(1, static_cast<Index>(std::bit_floor<std::uint64_t>(count) / 4)));
}

}  // namespace

HaloTable::HaloTable(const HaloModel& model, double pixel_arcmin, double concentration_factor) {
  constexpr double kMaxHaloesPerPixel = 0.2;
  const double area = square(pixel_arcmin);
  for (double total_density = 0; const HaloClass& kind : model.classes) {
    const double density = kind.surface_density * area;
    const auto strength = static_cast<float>(kind.strength / area);
    const auto radius = static_cast<float>(kind.radius_arcmin / pixel_arcmin);
    if ((total_density += density) > kMaxHaloesPerPixel) {
      unresolved_variance += density * square(strength) / (1.5 + square(radius));
      continue;
    }
    kinds.push_back(
        {strength, radius, static_cast<float>(concentration_factor * kind.concentration)});
    counts_per_pixel.push_back(density);
  }
}

// The host draws only how many haloes each class has, which sets the size of the launches.
Tensor draw_haloes(const std::vector<HaloDraw>& draws, const Tensor& intensity) {
  Context& context = intensity.context();
  const Index map_count = std::ssize(draws);
  const Index height = intensity.shape()[1];
  const Index width = intensity.shape()[2];
  Index kind_count = 0;
  for (const HaloDraw& draw : draws) {
    kind_count = std::max(kind_count, std::ssize(draw.table->kinds));
  }
  std::vector<HaloKind> kinds;
  std::map<const HaloTable*, Index> first_kinds;
  std::vector<HaloPopulation> populations;
  std::vector<std::int32_t> kind_ends;
  Index max_host_count = 0;
  for (const auto& [table, random] : draws) {
    const auto [entry, is_new] = first_kinds.try_emplace(table, std::ssize(kinds));
    if (is_new) kinds.append_range(table->kinds);
    populations.push_back(
        {random, entry->second, table->kinds.empty() ? 0 : table->kinds.back().strength});
    Index host_count = 0;
    for (Index k = 0; k < kind_count; ++k) {
      if (k < std::ssize(table->kinds)) {
        host_count +=
            random.poisson(k, table->counts_per_pixel[k] * static_cast<double>(height * width));
      }
      kind_ends.push_back(static_cast<std::int32_t>(host_count));
    }
    max_host_count = std::max(max_host_count, host_count);
  }
  Tensor kappa = Tensor::zeros(context, intensity.shape());
  if (max_host_count == 0) return kappa;
  max_host_count = round_up_capacity(max_host_count);

  const Array device_populations(context, populations);
  const Array<Halo> hosts(context, map_count * max_host_count);
  const Array<float> satellite_counts(context, hosts.size());
  for_each(context, {map_count, max_host_count},
           DrawHosts{device_populations.data(), Array(context, kinds).data(),
                     Array(context, kind_ends).data(), kind_count, height, width,
                     compute_prefix_sums(intensity, map_count).data(),
                     static_cast<float>(std::pow(10, kHaloMassBinDex / 2)), hosts.data(),
                     satellite_counts.data()});
  const Array<double> satellite_ends = compute_prefix_sums(satellite_counts, map_count);
  const Array<double> totals(context, map_count);
  for_each(context, map_count, GetLastColumn{satellite_ends.data(), max_host_count, totals.data()});
  const Index max_satellite_count = round_up_capacity(std::lround(std::ranges::max(totals.read())));
  const Array<Halo> satellites(context, map_count * max_satellite_count);
  for_each(context, {map_count, max_satellite_count},
           DrawSatellites{device_populations.data(), hosts.data(), satellite_ends.data(),
                          max_host_count, satellites.data()});
  for (const Array<Halo>& haloes : {hosts, satellites}) {
    launch(context, PaintHaloes{map_count, haloes.size() / map_count, height, width, haloes.data(),
                                kappa.data()});
  }
  return kappa;
}

}  // namespace skytape
