#include "massmap/reconstruct.h"

#include <bit>
#include <ranges>

#include "autograd/batches.h"
#include "io/system/free_memory.h"
#include "massmap/methods/map_workers.h"
#include "ops/elementwise.h"

namespace skytape {
namespace {

// One row of the checkpoint tensor "facts", so all members are floats.
struct SolverStatistics {
  static constexpr Index kSize = 3;
  float spectrum_amplitude, converged, iteration_count;
};

// The results of consecutive maps. Messages between ranks and checkpoints hold float vectors.
struct MapResult {
  std::vector<float> kappa, spread, samples, b_mode, e_mode;
  std::vector<float> statistics;  // one packed SolverStatistics per map

  auto get_fields() { return std::array{&kappa, &spread, &samples, &b_mode, &e_mode, &statistics}; }
  void add_statistics(SolverStatistics row) {
    statistics.append_range(std::bit_cast<std::array<float, SolverStatistics::kSize>>(row));
  }
  SolverStatistics get_statistics(Index map) const {
    const float* row = &statistics[map * SolverStatistics::kSize];
    return {row[0], row[1], row[2]};
  }
};

void require_bounded(const std::vector<float>& maps, const ShearField& field) {
  const float limit = 1e3F * (1 + 1 / static_cast<float>(std::sqrt(field.mean_weights().mean)));
  if (std::ranges::count_if(maps, [=](float value) { return std::abs(value) < limit; }) <
      std::ssize(maps)) {
    throw std::runtime_error(field.survey().source + ": the reconstruction diverged");
  }
}

MapResult reconstruct_batch(Reconstructor& reconstructor, bool with_errors,
                            const RandomStreams& randoms, const Progress& progress) {
  const ShearField& field = reconstructor.field();
  Method& method = reconstructor.method();
  field.context().trim_if_large();
  const Tensor estimate = method.estimate(randoms, progress);
  field.context().trim_if_large();
  MapResult result{.samples = method.get_samples()};
  const Tensor spread =
      with_errors || !result.samples.empty() ? method.compute_rms_error(estimate) : Tensor();
  field.context().trim_if_large();
  const std::array tensors{
      field.extract_field(estimate), spread,
      field.extract_field(reconstructor.get_kaiser_squires().compute_b_mode(field.gamma())),
      field.extract_field(reconstructor.get_kaiser_squires().compute_e_mode(field.gamma())),
      reconstructor.prior().get_amplitudes()};
  std::vector<float> amplitudes;
  const std::array outputs{&result.kappa, &result.spread, &result.b_mode, &result.e_mode,
                           &amplitudes};
  for (Index i = 0; auto& values : read_tensors(tensors)) *outputs[i++] = std::move(values);
  require_bounded(result.kappa, field);
  require_bounded(result.spread, field);
  amplitudes.resize(field.map_count());
  for (const float amplitude : amplitudes) {
    result.add_statistics({amplitude, method.has_converged() ? 1.0F : 0.0F,
                           static_cast<float>(method.get_iteration_count())});
  }
  return result;
}

void summarise_statistics(const MapResult& total, Index map_count, Reconstruction& result) {
  double amplitude = 0;
  float max_iterations = 0;
  for (Index map = 0; map < map_count; ++map) {
    const SolverStatistics statistics = total.get_statistics(map);
    amplitude += statistics.spectrum_amplitude / static_cast<double>(map_count);
    max_iterations = std::max(max_iterations, statistics.iteration_count);
    result.converged = result.converged && statistics.converged > 0;
  }
  if (max_iterations > 0) {
    result.details.emplace_back("iterations", static_cast<Index>(max_iterations));
  }
  if (amplitude > 0) result.details.emplace_back("spectrum_amplitude", amplitude);
}

void add_estimates(Reconstructor& reconstructor, bool with_errors, Reconstruction& result,
                   Random random, const Progress& progress) {
  const ShearMaps& shear = reconstructor.field().survey();
  const Context& context = reconstructor.field().context();
  const Index count = shear.g1.count;
  MapResult total;
  const auto make_work = [&](Reconstructor& worker) -> DistributedLoop::Work {
    return [&](Index first, Index map_count) {
      worker.load(shear, first, map_count);
      MapResult batch =
          reconstruct_batch(worker, with_errors, make_streams(random, first, map_count),
                            count == 1 ? progress : ignore_progress);
      DistributedLoop::Result packed;
      for (std::vector<float>* field : batch.get_fields()) packed.push_back(std::move(*field));
      return packed;
    };
  };
  const auto commit = [&](const DistributedLoop::Result& packed, Index map_count) {
    for (const auto& [field, values] : std::views::zip(total.get_fields(), packed)) {
      reserve_in_huge_pages(*field, values.size() / map_count * count);
      field->append_range(values);
    }
  };
  if (count == 1) {
    commit(make_work(reconstructor)(0, 1), 1);  // so that the method can distribute its own work
  } else {
    DistributedLoop loop(context.ranks(), context.checkpoint(), "mapping", count,
                         reconstructor.choose_batch_size(count),
                         {{"kappa", &total.kappa},
                          {"spread", &total.spread},
                          {"samples", &total.samples},
                          {"b_mode", &total.b_mode},
                          {"e_mode", &total.e_mode},
                          {"facts", &total.statistics}});
    for_each_map(reconstructor, loop, make_work, commit, progress);
    loop.stage().close();
    if (!context.ranks().is_root()) return;
    loop.stage().require_consistent(
        std::ssize(total.statistics) == count * SolverStatistics::kSize &&
        total.kappa.size() == shear.g1.values.size() &&
        total.e_mode.size() == shear.g1.values.size() &&
        (!with_errors || total.spread.size() == shear.g1.values.size()));
  }
  MassMaps& maps = result.maps;
  maps.kappa.is_stacked = shear.g1.is_stacked;
  const std::array cubes{&maps.kappa, &maps.spread, &maps.samples, &maps.b_mode,
                         &maps.signal_to_noise};
  for (const auto& [cube, field] : std::views::zip(cubes, total.get_fields())) {
    cube->values = std::move(*field);
    maps.set_shape(*cube);
  }
  result.details = reconstructor.method().get_details();
  summarise_statistics(total, count, result);

  const std::vector<float> inverse_noise =
      reconstructor.get_kaiser_squires().compute_inverse_noise();
#pragma omp parallel for schedule(static)
  for (Index map = 0; map < count; ++map) {
    const std::span<float> values = maps.signal_to_noise.get_map(map);
    std::ranges::transform(values, inverse_noise, values.begin(), std::multiplies());
  }
}

void add_bounds(const Calibration& calibration, MassMaps& maps) {
  Context host;
  for (Cube* cube : {&maps.lower, &maps.upper}) {
    reserve_in_huge_pages(cube->values, maps.kappa.values.size());
  }
  for (Index map = 0; map < maps.kappa.count; ++map) {
    const Tensor half_width = compute_gaussian_quantile(calibration.guarantee.alpha) *
                              upload_maps(host, maps.spread, map);
    const Bounds bounds =
        calibration.compute_bounds({upload_maps(host, maps.kappa, map), half_width});
    maps.append(maps.lower, bounds.lower.read());
    maps.append(maps.upper, bounds.upper.read());
  }
}

// In planes of float32, slightly below each method's measured memory use.
void check_available_memory(const Context& context, const ShearMaps& shear,
                            const MassMapOptions& options) {
  const MassMethod method = options.method.method;
  const Index device_planes =
      method == MassMethod::kKaiserSquires ? 12 : (options.method.uses_model() ? 24 : 18);
  const Index working_planes = (options.with_bounds && !options.calibration ? 20 : 8) +
                               (context.is_cpu() ? device_planes : 0);
  const Index sample_count =
      method == MassMethod::kDlPosterior ? options.method.resolve_defaults().samples : 0;
  const Index result_planes =
      context.ranks().is_root() ? (options.with_bounds ? 6 : 3) + sample_count : 0;
  require_memory(4.0 * static_cast<double>(shear.sigma.pixel_count()) *
                     static_cast<double>(working_planes + shear.g1.count * result_planes),
                 shear.source, "mapping it");
}

}  // namespace

Reconstruction reconstruct(Context& context, const ShearMaps& shear, const MassMapOptions& options,
                           Random random, const Progress& progress) {
  check_available_memory(context, shear, options);
  Reconstructor reconstructor(context, shear, options.method);
  reconstructor.method().validate_survey(options.with_bounds);
  Reconstruction result{.maps = {.geometry = shear.geometry, .mask = make_mask(shear)}};
  Record coverage;
  if (options.with_bounds && options.calibration) {
    options.calibration->require_compatible(kMassMethods.get_name(options.method.method),
                                            reconstructor.options().compute_fingerprint(), shear);
    result.calibration = options.calibration;
  } else if (options.with_bounds) {
    CalibrationResult calibrated =
        calibrate(reconstructor, options.plan, random.make_stream(0), progress);
    result.calibration = std::move(calibrated.calibration);
    coverage = calibrated.coverage;
  }

  add_estimates(reconstructor, options.with_bounds, result, random.make_stream(1), progress);
  if (!context.ranks().is_root()) return {};
  context.trim();
  if (result.calibration) {
    add_bounds(*result.calibration, result.maps);
    result.details = result.details + result.calibration->make_summary() + coverage;
  }
  result.signs = check_signs(shear);
  return result;
}

}  // namespace skytape
