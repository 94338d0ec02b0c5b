#include "massmap/training/training.h"

#include <cmath>

#include "base/parallel.h"
#include "io/system/free_memory.h"
#include "massmap/methods/plug_and_play.h"
#include "massmap/methods/reconstructor.h"
#include "massmap/networks/map_network.h"
#include "massmap/networks/model_range_check.h"
#include "massmap/simulation/sky_source.h"
#include "massmap/simulation/surveys.h"
#include "massmap/training/training_examples.h"
#include "models/denoiser.h"
#include "ops/elementwise.h"

namespace skytape {
namespace {

// The depths of 3 to 150 galaxies per square arcminute, with a shape noise of 0.2 to 0.4.
constexpr ValidRange kAllSurveys{.pixel_size = {0.2F, 5}, .depth = {0.016F, 0.235F}};
constexpr Index kMockFieldSize = 224;

Interval make_interval(double value, double factor) {
  return {static_cast<float>(value / factor), static_cast<float>(value * factor)};
}

bool is_denoiser(ModelKind kind) {
  return kind == ModelKind::kDenoiser || kind == ModelKind::kResidualDenoiser;
}

ValidRange choose_valid_range(Context& context, const TrainingConfig& config) {
  ValidRange range = kAllSurveys;
  std::optional<double> arcmin = config.maps ? config.maps->pixel_arcmin() : config.pixel_arcmin;
  if (config.like) {
    const ShearField field(context, *config.like);
    arcmin = field.pixel_arcmin();
    range.depth = make_interval(is_denoiser(config.kind)
                                    ? compute_plug_and_play_steps(field)[0].noise_level * *arcmin
                                    : compute_depth(field),
                                1.5);
  }
  if (config.kind == ModelKind::kDenoiser) range.depth.low /= 5;  // the sampler's lower levels
  if (arcmin) {
    require_pixel_size(*arcmin, "`pixel_arcmin`");
    range.pixel_size = make_interval(*arcmin, 1.05);
  }
  return range;
}

// The method whose errors a variance model is to learn must be valid for all of its examples.
void require_valid_method(Context& context, const TrainingConfig& config, const ValidRange& range) {
  const MethodOptions& method = config.method;
  require(method.uses_variance_model(),
          "`method` {} computes its own error bars; only unrolled, pnp, pnp-residual and deepmass "
          "take a variance model",
          kMassMethods.get_name(method.method));
  if (config.like) {
    return Reconstructor(context, *config.like, method).method().validate_survey(false);
  }
  require(method.method != MassMethod::kDeepMass,
          "`method` deepmass needs its survey, with `like`");
  if (!method.model) return;
  const Interval valid = ValidRange::read(*method.model).pixel_size;
  require(valid.low < 1.1F * range.pixel_size.low && range.pixel_size.high < 1.1F * valid.high,
          "{}: is valid for pixels of {:.3g}' to {:.3g}'; choose one with `pixel_arcmin` or `like`",
          method.model->source, valid.low, valid.high);
}

// For training, and for validation.
std::array<SkySource, 2> make_sky_sources(const TrainingConfig& config, const ValidRange& range) {
  require(config.validation_fraction >= 0 && config.validation_fraction <= 0.5,
          "`validation` must be from 0 to 0.5, not {}", config.validation_fraction);
  if (config.maps) {
    const Index count = config.maps->count();
    const Index held_out = std::min<Index>(
        count - 1, std::lround(std::ceil(config.validation_fraction * static_cast<double>(count))));
    return {{{config.maps, 0, count - held_out}, {config.maps, count - held_out, held_out}}};
  }
  const Index size = std::max(kMockFieldSize, 2 * config.crop.value_or(0));
  const bool matches_survey = config.like && config.kind != ModelKind::kDenoiser;
  SkySource mocks = SkySource::make_padded_mocks(
      matches_survey ? *config.like : ShearMaps{.sigma = {1, size, size}});
  if (!matches_survey) mocks.pixel_arcmin = range.pixel_size;
  if (config.spectrum) mocks.add_spectrum(*config.spectrum);
  return {mocks, mocks};
}

ExampleSource make_examples(Context& context, const TrainingConfig& config, const SkySource& skies,
                            const ValidRange& range, Random random) {
  if (skies.files && skies.count == 0) return {};
  return [=, &context, &config](Index first, Index count) {
    const auto local_scope = context.make_local_scope();
    const SkyBatch batch = skies.draw(context, first, count, random.make_stream(0));
    if (config.kind == ModelKind::kDenoiser) return make_denoiser_examples(batch);
    const RandomStreams draws = make_streams(random.make_stream(1), first, count);
    const Shape& shape = batch.kappa.shape();
    std::vector<ShearMaps> surveys(config.like ? 0 : count);
    for (Index i = 0; i < count; ++i) {
      if (draws[i].uniform_int(0, 40) == 0) {
        batch.kappa.slice_items(i, 1).fill(0);  // users run null tests
      }
    }
    parallel_for(std::ssize(surveys), [&](Index i) {
      surveys[i] = draw_survey(
          (4 * shape[1] + 4) / 5, (4 * shape[2] + 4) / 5, batch.pixel_arcmin[i],
          draws[i].log_uniform(1, range.depth.low, range.depth.high), draws[i].make_stream(1));
    });
    return make_observed_examples(
        config, batch,
        config.like ? std::span(&*config.like, 1) : std::span(std::as_const(surveys)),
        make_substreams(draws, 0));
  };
}

float estimate_signal_rms(const ExampleSource& examples) {
  constexpr Index kExampleCount = 4;
  float variance = 0;
  for (Index i = 0; i < kExampleCount; ++i) {
    const Tensor planes = examples(i, 1).planes;
    const Index pixel_count = planes.shape()[2] * planes.shape()[3];
    variance += mean_square({planes.slice(0, pixel_count), {pixel_count}}).item();
  }
  require(variance > 0, "the training maps have zero variance");
  return std::sqrt(variance / kExampleCount);
}

// A step keeps the outputs of four convolutions at each level.
void check_training_memory(const Context& context, const TrainingConfig& config,
                           const CropTrainingOptions& training) {
  if (!context.is_cpu()) return;
  const Index pass_count = config.kind == ModelKind::kUnrolled ? config.unrolled_steps : 1;
  double pixel_count = static_cast<double>(context.ranks().get_local_range(training.batch).size *
                                           square(training.crop)) *
                       static_cast<double>(pass_count);
  double float_count = 0;
  for (const Index width : config.widths) {
    float_count += 4 * std::exchange(pixel_count, pixel_count / 4) * static_cast<double>(width);
  }
  require_memory(4 * float_count, "`batch` and `crop`", "a training step");
}

CropTrainingOptions resolve_training(const TrainingConfig& config, const ExampleSource& examples) {
  CropTrainingOptions training = config.training;
  const Index multiple = UNetConfig{.widths = config.widths}.get_size_multiple();
  const Shape shape = examples(0, 1).planes.shape();
  const Index max_crop = std::min({training.crop, shape[2], shape[3]});
  training.crop = config.crop.value_or(std::max(multiple, max_crop / multiple * multiple));
  training.validate();
  require(training.crop % multiple == 0, "`crop` must be a multiple of {}, not {}", multiple,
          training.crop);
  return training;
}

}  // namespace

TrainedModel train_model(Context& context, const TrainingConfig& config, Random random,
                         const Progress& progress) {
  require(config.like || config.kind != ModelKind::kDeepMass,
          "DeepMass is trained for one mask and noise map, which `like` must give");
  const ValidRange range = choose_valid_range(context, config);
  if (config.kind == ModelKind::kVariance) require_valid_method(context, config, range);
  const auto skies = make_sky_sources(config, range);
  const ExampleSource examples =
      make_examples(context, config, skies[0], range, random.make_stream(0));
  const ExampleSource held_out =
      make_examples(context, config, skies[1], range, random.make_stream(1));
  const CropTrainingOptions training = resolve_training(config, examples);
  check_training_memory(context, config, training);

  TrainedModel trained{make_model_file(kModelKinds.get_name(config.kind))};
  const auto train = [&](const auto& model, const std::function<Tensor(const Batch&)>& loss) {
    trained.record = train_on_crops(model.unet().parameters(), loss, examples, held_out, training,
                                    random.make_stream(2), progress);
    model.store(trained.file);
    range.store(trained.file);
  };
  if (is_denoiser(config.kind)) {
    const Denoiser denoiser(context, config.widths, estimate_signal_rms(examples), range,
                            random.make_stream(3));
    train(denoiser, [&](const Batch& batch) {
      if (config.kind == ModelKind::kDenoiser) {
        return denoiser.compute_loss(batch, random.make_stream(4));
      }
      return denoiser.compute_loss(batch.planes[1], batch.scalars, batch.planes[0]);
    });
    return trained;
  }
  const MapNetwork network(context, config.kind, config.widths, config.unrolled_steps,
                           random.make_stream(3));
  const FourierFilter shear = make_shear_operator(context, training.crop, training.crop);
  train(network, [&](const Batch& crops) {
    const NetworkBatch batch(crops);
    const Tensor output = network(batch.inputs, shear);
    if (config.kind == ModelKind::kVariance) {
      return variance_loss(output, batch.error, batch.importance);
    }
    return mean_square(multiply(batch.importance, output - batch.error));
  });
  if (config.kind == ModelKind::kDeepMass) store_survey(*config.like, trained.file);
  return trained;
}

}  // namespace skytape
