#include "massmap/bounds/calibration_run.h"

#include <cmath>

#include "autograd/batches.h"
#include "massmap/methods/map_workers.h"
#include "massmap/results/scores.h"
#include "massmap/simulation/sky_source.h"
#include "massmap/simulation/surveys.h"
#include "ops/channel_functors.h"
#include "ops/elementwise.h"

namespace skytape {
namespace {

constexpr Index kMaxScoredPixelCount = Index{1}
                                       << 22;  // of the first maps, for the summary's coverage

struct MockCount {
  Index map_count, draw_count;
};

// The number of draws only sets crc's margin, 1 / (n + 1). So a large field or a slow method takes
// fewer maps, and counts each as several draws.
MockCount choose_mock_count(Reconstructor& reconstructor, const CoverageOptions& guarantee) {
  constexpr double kPixelBudget = 200 * 400 * 400;
  constexpr Index kMaxMapCount = 400;
  constexpr Index kMinPixelsPerDraw = 256;
  const Index draw_count = guarantee.get_recommended_map_count();
  const Index grid_size = reconstructor.field().pixel_count();
  const Index budget_count =
      std::min(kMaxMapCount, std::lround(kPixelBudget / static_cast<double>(grid_size) /
                                         reconstructor.method().get_relative_cost()));
  if (guarantee.rule != ConformalRule::kCrc || budget_count >= draw_count) {
    return {std::max(budget_count, draw_count), std::max(budget_count, draw_count)};
  }
  const Index max_draws_per_map =
      std::max<Index>(1, reconstructor.field().survey().sigma.pixel_count() / kMinPixelsPerDraw);
  const Index min_count = std::clamp<Index>((Index{1} << 21) / grid_size, 1, 4);
  return {std::max({budget_count, min_count, ceil_div(draw_count, max_draws_per_map)}), draw_count};
}

SkySource make_matching_mocks(Reconstructor& reconstructor, Index count) {
  const ShearMaps& survey = reconstructor.field().survey();
  SkySource mocks = SkySource::make_padded_mocks(survey);
  const Index fit_count = reconstructor.prior().is_fitted() ? std::min(count, survey.g1.count) : 1;
  const Index batch_size = reconstructor.choose_batch_size(fit_count);
  for (Index first = 0; first < fit_count; first += batch_size) {
    std::vector<Index> indices;
    for (Index i = first; i < std::min(fit_count, first + batch_size); ++i) {
      indices.push_back(i * survey.g1.count / fit_count);
    }
    reconstructor.load(survey, indices);
    for (const PowerSpectrum& spectrum : reconstructor.prior().get_spectra().read()) {
      mocks.add_spectrum(spectrum);
    }
  }
  return mocks;
}

// The centres, half-widths and truths of a batch of calibration maps.
std::array<Tensor, 3> predict_batch(Reconstructor& reconstructor, ShearSimulator& simulator,
                                    const SkySource& skies, double alpha, Index first, Index count,
                                    Random random) {
  const ShearField& field = reconstructor.field();
  Context& context = field.context();
  context.trim_if_large();
  SkyBatch batch = skies.draw(context, first, count, random.make_stream(0));
  context.trim_if_large();
  reconstructor.load(
      simulator(batch.kappa, batch.source,
                make_substreams(make_streams(random.make_stream(1), first, count), 0)));
  const Tensor truth = extract_true_field(std::exchange(batch.kappa, {}), field.sigma());
  context.trim_if_large();
  const Tensor estimate = reconstructor.method().estimate(
      make_streams(random.make_stream(2), first, count), ignore_progress);
  context.trim_if_large();
  const Tensor half_width =
      compute_gaussian_quantile(alpha) * reconstructor.method().compute_rms_error(estimate);
  return {field.extract_field(estimate), half_width, truth};
}

}  // namespace

CalibrationRun::CalibrationRun(Context& context, Calibration calibration)
    : context_(context),
      calibration_(std::move(calibration)),
      calibrator_(calibration_.guarantee, upload_maps(context, calibration_.survey.sigma),
                  calibration_.draw_count),
      cached_map_count_(
          std::min(calibration_.map_count,
                   ceil_div(kMaxScoredPixelCount, calibration_.survey.sigma.pixel_count()))) {}

Checkpoint::Fields CalibrationRun::get_state() {
  Checkpoint::Fields fields = calibrator_.get_state();
  fields["kept"] = &cache_.host;
  return fields;
}

bool CalibrationRun::start(Index done_count) {
  done_count_ = done_count;
  const Index map_size = 3 * calibration_.survey.sigma.pixel_count();
  const Index restored_size = std::ssize(cache_.host);
  if (restored_size < std::min(done_count, cached_map_count_) * map_size ||
      restored_size > cached_map_count_ * map_size) {
    return false;
  }
  return calibrator_.start(done_count > 0);
}

// Allocates lazily, since a large field's single mock sets the peak memory use.
float* CalibrationRun::get_cached_maps() {
  cache_.allocate(context_, cached_map_count_ * 3 * calibration_.survey.sigma.pixel_count());
  return cache_.data();
}

void CalibrationRun::download_state() {
  calibrator_.download_state();
  cache_.download();
}

void CalibrationRun::add(const Prediction& prediction, const Tensor& truth) {
  calibrator_.add(prediction, truth);
  const Index pixel_count = calibration_.survey.sigma.pixel_count();
  const Index first = std::exchange(done_count_, done_count_ + truth.shape()[0]);
  if (first >= cached_map_count_) return;
  for (Index plane = 3 * first;
       const Tensor& maps : {prediction.centre, prediction.half_width, truth}) {
    for_each(
        context_, {std::min(done_count_, cached_map_count_) - first, pixel_count},
        CopyStridedRows{maps.data(), 3 * pixel_count, get_cached_maps() + plane++ * pixel_count});
  }
}

CalibrationResult CalibrationRun::finish() {
  calibration_.adjustment = calibrator_.compute_adjustment();
  const Cube& mask = calibration_.survey.sigma;
  Scores scores(context_, mask);
  const Index batch_size = context_.is_cpu() ? 1 : cached_map_count_;
  for (Index first = 0; first < cached_map_count_; first += batch_size) {
    const auto get_plane = [&](Index plane) {
      Tensor maps(context_, {batch_size, mask.height, mask.width});
      for_each(context_, {batch_size, mask.pixel_count()},
               GatherStridedRows{get_cached_maps() + (3 * first + plane) * mask.pixel_count(),
                                 3 * mask.pixel_count(), maps.data()});
      return maps;
    };
    const Tensor centre = get_plane(0);
    const Bounds bounds = calibration_.compute_bounds({centre, get_plane(1)});
    scores.add(get_plane(2), centre, bounds);
  }
  Record coverage = scores.get_coverage();
  for (auto& [name, value] : coverage) name.insert(0, "calibration_");
  return {calibration_, coverage};
}

CalibrationResult calibrate(Reconstructor& reconstructor, const CalibrationPlan& plan,
                            Random random, const Progress& progress) {
  plan.guarantee.validate();
  reconstructor.method().validate_survey(true);
  const ShearMaps& survey = reconstructor.field().survey();
  const std::optional<Index> requested =
      plan.maps ? plan.count.value_or(plan.maps->count()) : plan.count;
  const MockCount count = requested ? MockCount{*requested, *requested}
                                    : choose_mock_count(reconstructor, plan.guarantee);
  require(count.map_count <= 1'000'000, "the limit is 10^6 calibration maps, not {}",
          count.map_count);
  if (plan.maps) {
    require(count.map_count <= plan.maps->count(), "{}: holds {} maps, not the {} requested",
            plan.maps->source(), plan.maps->count(), count.map_count);
  }
  const SkySource skies = plan.maps ? SkySource::from_dataset(*plan.maps)
                                    : make_matching_mocks(reconstructor, count.map_count);
  Context& context = reconstructor.field().context();
  const Ranks ranks = context.ranks();
  Context host;  // any CPU thread may commit while thread 0 uses the reconstructor's context
  Context& scoring = context.is_cpu() ? host : context;
  CalibrationRun run(scoring, {.source = "the calibration",
                               .guarantee = plan.guarantee,
                               .map_count = count.map_count,
                               .draw_count = count.draw_count,
                               .method = kMassMethods.get_name(reconstructor.options().method),
                               .fingerprint = reconstructor.options().compute_fingerprint(),
                               .survey = {.sigma = survey.sigma, .geometry = survey.geometry}});
  DistributedLoop loop(ranks, context.checkpoint(), "calibrating", count.map_count,
                       reconstructor.choose_batch_size(count.map_count), run.get_state());
  if (ranks.is_root()) {
    loop.stage().update(
        [&] { loop.stage().require_consistent(run.start(loop.committed_count())); });
  }
  // A GPU's state is fetched after about as many pixels as it maps in several seconds.
  constexpr double kPixelsPerDownload = 1 << 30;
  const double map_cost = reconstructor.method().get_relative_cost() *
                          static_cast<double>(reconstructor.field().pixel_count());
  loop.set_state_download(context.is_cpu() ? 1 : std::lround(kPixelsPerDownload / map_cost),
                          [&] { run.download_state(); });

  // Results stay on a GPU unless they must reach another rank.
  const bool is_resident = !context.is_cpu() && ranks.size() == 1;
  std::array<Tensor, 3> resident;
  const auto make_work = [&](Reconstructor& worker) -> DistributedLoop::Work {
    return [&, simulator = ShearSimulator(worker.field().sigma(), survey.source)](
               Index first, Index map_count) mutable {
      const auto maps =
          predict_batch(worker, simulator, skies, plan.guarantee.alpha, first, map_count, random);
      if (is_resident) resident = maps;
      return is_resident ? DistributedLoop::Result() : read_tensors(maps);
    };
  };
  const auto commit = [&](const DistributedLoop::Result& result, Index map_count) {
    const auto get_maps = [&](Index k) {
      if (is_resident) return std::exchange(resident[k], {});
      return Tensor(scoring, {map_count, survey.sigma.height, survey.sigma.width}, result[k]);
    };
    run.add({get_maps(0), get_maps(1)}, get_maps(2));
    if (survey.sigma.pixel_count() > kMaxScoredPixelCount) {
      host.trim();  // a large field needs the memory
    }
  };
  for_each_map(reconstructor, loop, make_work, commit, progress);
  context.trim_if_large();
  return ranks.is_root() ? run.finish() : CalibrationResult();
}

}  // namespace skytape
