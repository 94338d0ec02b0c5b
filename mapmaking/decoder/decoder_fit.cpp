#include "mapmaking/decoder/decoder_fit.h"

#include <cmath>

#include "autograd/trainer.h"
#include "mapmaking/decoder/prior.h"
#include "models/model_file.h"
#include "ops/elementwise.h"
#include "ops/solvers/conjugate_gradients.h"
#include "ops/solvers/smoothness.h"

namespace skytape {
namespace {

Decoder load_frozen_decoder(Context& context, const TensorFile& file) {
  Decoder decoder(context, file);
  decoder.freeze();
  return decoder;
}

Index count_items(const Scan& scan, const DecoderConfig& config) {
  return config.arch == DecoderArch::k1d ? std::ssize(scan.rings) : scan.detector_count;
}

// Each item is initialised from the model's median data set. A 1-D model has a range of inputs for
// each data set, which is mapped to the rings by time.
std::vector<float> transfer_inputs(const TensorFile& model, const Scan& scan,
                                   const DecoderConfig& config, RingRange ring_range) {
  const auto entry = model.tensors.find(kDecoderInputs);
  require(entry != model.tensors.end() && entry->second.shape.size() == 2 &&
              entry->second.shape[1] == config.input_count,
          "{}: tensor {} is missing or does not match the architecture", model.source,
          kDecoderInputs);
  const StoredTensor& stored = entry->second;
  const Index set_count = parse_metadata<Index>(model, "data_sets")[0];
  const Index rows_per_set = stored.shape[0] / set_count;
  require(std::ranges::all_of(stored.values, [](float value) { return std::isfinite(value); }),
          "{}: tensor {} holds values that are not finite", model.source, kDecoderInputs);
  require(rows_per_set >= 1, "{}: has fewer inputs than data sets", model.source);
  const Index item_count = count_items(scan, config);
  if (stored.shape[0] == item_count) return stored.values;
  std::vector<float> inputs;
  for (Index item = 0; item < item_count; ++item) {
    const double time = rows_per_set > 1 ? ring_range.get_fraction(scan.rings[item].number) : 0;
    const Index row =
        set_count / 2 * rows_per_set +
        std::clamp<Index>(static_cast<Index>(time * static_cast<double>(rows_per_set)), 0,
                          rows_per_set - 1);
    std::copy_n(stored.values.begin() + row * config.input_count, config.input_count,
                std::back_inserter(inputs));
  }
  return inputs;
}

// Whether the loss fell much less in the second half of the epochs than in the first.
bool has_converged(const std::vector<float>& losses) {
  constexpr std::size_t kMinEpochs = 300;  // the loss can plateau for over 100
  const float late_decrease = losses[losses.size() / 2] - losses.back();
  return losses.size() >= kMinEpochs &&
         late_decrease <= 0.1F * (losses.front() - losses.back()) + 1e-3F * losses.back();
}

// Whether the loss was constant to 1e-5 in the second half of the epochs.
bool should_stop_early(const std::vector<float>& losses) {
  return has_converged(losses) &&
         std::abs(losses[losses.size() / 2] - losses.back()) <= 1e-5F * losses.back();
}

Quadratic add_prior(Quadratic loss, const Smoothness& prior) {
  loss.matrix = [matrix = loss.matrix, prior](const Tensor& cells) {
    return add_smoothness_gradient(cells, prior, matrix(cells));
  };
  return loss;
}

// The solution for the grids. It costs as much as a hundred epochs, so it is checkpointed.
class SavedGrids {
 public:
  SavedGrids(Context& context, const std::string& name)
      : stage_(context.checkpoint(), name, {{"cells", &saved_}}), restored_(saved_) {
    context.ranks().broadcast(restored_);
  }

  bool is_restored() const { return !restored_.empty(); }

  Tensor load_or_solve(Context& context, const Shape& shape, const std::function<Tensor()>& solve) {
    stage_.require_consistent(!is_restored() || std::ssize(restored_) == shape.size());
    if (is_restored()) return {context, shape, restored_};
    const Tensor grids = solve().reshape(shape);
    if (context.checkpoint() != nullptr) stage_.update([&] { saved_ = grids.read(); });
    return grids;
  }

 private:
  std::vector<float> saved_;
  Stage stage_;
  std::vector<float> restored_;
};

// Constrains the near-null modes of the crossing loss, in which Adam would not converge.
class Regulariser {
 public:
  explicit Regulariser(const Smoothness& prior) : prior_(prior) {}

  // Adds a proximal term, and a linear one that moves the minimum to `minimum`, with this value.
  void set_minimum(const Quadratic& loss, const Tensor& minimum, float value,
                   float observation_count) {
    constexpr float kProximalWeight = 0.2F;
    prior_.within_rows = kProximalWeight * observation_count / static_cast<float>(minimum.size());
    rhs_ = add_prior(loss, prior_).matrix(minimum) - loss.rhs;
    constant_ = value - (*this)(loss)(minimum).item();
  }

  Quadratic operator()(Quadratic loss) const {
    if (rhs_) loss.rhs = loss.rhs + rhs_;
    loss.constant += constant_;
    return add_prior(std::move(loss), prior_);
  }

 private:
  Smoothness prior_;
  Tensor rhs_;
  double constant_ = 0;
};

Parameters make_initial_inputs(Context& context, const Scan& scan, const DecoderConfig& config,
                               const std::optional<TensorFile>& model, RingRange ring_range) {
  Parameters inputs(context, {{kDecoderInputs, {count_items(scan, config), config.input_count}}},
                    Random(0));
  inputs.values().fill(get_initial_input(config.arch));
  if (model) inputs.values().write(transfer_inputs(*model, scan, config, ring_range));
  return inputs;
}

}  // namespace

DecoderFit fit_decoder(Context& context, const Scan& scan, TemplateFit& linear,
                       const DecoderFitOptions& options, Random random, const Progress& progress) {
  const DecoderArch default_arch = linear.has_template() ? DecoderArch::k2dWide : DecoderArch::k1d;
  const Decoder decoder = options.model
                              ? load_frozen_decoder(context, *options.model)
                              : Decoder(context, options.decoder.make_config(default_arch), random);
  const DecoderConfig& config = decoder.config();
  const AdamOptions adam_options = options.decoder.make_adam_options(config);
  DecoderMetadata metadata = options.model ? DecoderMetadata::read(*options.model)
                                           : DecoderMetadata{0, scan.get_ring_range(), false};
  if (options.model) scan.require_covered_by(metadata.ring_range, options.model->source);
  const CellGrid grid = make_cell_grid(config, metadata.ring_range);
  const Parameters inputs =
      make_initial_inputs(context, scan, config, options.model, metadata.ring_range);
  const GridSampler sampler(scan, grid, options.interpolation);
  const FitLoss fit_loss(scan, sampler, options.constraint);

  LazySignal residual = remove_sky(make_data_signal() - linear.make_correction());
  const auto residual_rms =
      static_cast<float>(std::max(1e-6, std::sqrt(scan.compute_mean_square(residual))));

  // The decoder works in units of the residual, or of a template's fitted amplitude.
  float unit = residual_rms;
  LazySignal correction;
  LazySignal drift = make_constant_signal(0);
  const auto decode = [&] {
    correction = sampler.interpolate(decoder(inputs[0]));
    const double amplitude =
        metadata.is_template ? linear.fit_shared_terms(make_term_basis(correction)).step.terms[0]
                             : 0;
    if (amplitude != 0) unit = static_cast<float>(amplitude);
    correction = unit * correction;
  };
  if (options.model) {
    decode();
    linear.refine(correction);
    if (metadata.is_template) residual = make_data_signal() - linear.make_correction() - correction;
  }

  // The loss applies to the change from a template's initial output, so that is not smoothed.
  const Tensor initial = metadata.is_template ? decoder(inputs[0]) : Tensor();
  const auto build_loss = [&] {
    const LazySignal subtracted = linear.make_correction() + drift;
    return fit_loss.build_quadratic(
        initial ? subtracted + unit * sampler.interpolate(initial) : subtracted, unit);
  };
  const bool has_few_inputs = metadata.is_template && config.arch != DecoderArch::k1d;
  // A checkpoint that holds the minimum under the Gaussian prior continues with that prior.
  SavedGrids gaussian_minimum(context, "minimum");
  const bool prefers_gaussian = options.prefers_gaussian_prior || metadata.has_gaussian_prior ||
                                gaussian_minimum.is_restored();
  const GridPriors priors =
      has_few_inputs
          ? GridPriors()
          : estimate_grid_priors(scan, residual, grid, linear.offset_penalty(), prefers_gaussian);
  metadata.has_gaussian_prior = priors.separate.empty();
  Regulariser regulariser(priors.stationary);
  const auto observation_count = static_cast<float>(scan.total.fitted_count);
  Quadratic loss = build_loss();
  const bool solves_grids = !metadata.is_template && !options.constraint;
  if (solves_grids && metadata.has_gaussian_prior) {
    const Quadratic penalised = add_prior(loss, priors.stationary);
    const Tensor minimum = gaussian_minimum.load_or_solve(context, sampler.shape(), [&] {
      return solve_conjugate_gradients(penalised.matrix, penalised.rhs,
                                       {.tolerance = 1e-4, .max_iterations = 500}, progress)
          .x;
    });
    regulariser.set_minimum(loss, minimum, penalised(minimum).item(), observation_count);
  } else if (solves_grids) {
    const Shape shape{std::ssize(priors.separate), sampler.shape()[0], sampler.shape()[1]};
    const Tensor grids = SavedGrids(context, "grids").load_or_solve(context, shape, [&] {
      return solve_grids(scan, loss, priors.separate, progress);
    });
    if (grids.shape()[0] > 1) {
      drift = unit * sampler.interpolate(grids.slice_items(1, 1));
      loss = build_loss();
    }
    const Tensor minimum = grids.slice_items(0, 1).reshape(sampler.shape());
    regulariser.set_minimum(loss, minimum, loss(minimum).item(), observation_count);
  }

  std::vector<const Parameters*> trainable{&inputs};
  if (!options.model) trainable.push_back(&decoder.weights());
  Trainer trainer(Adam(context, trainable, adam_options), [&] {
    const Tensor cells = decoder(inputs[0]);
    return (square(unit / residual_rms) / observation_count) *
           loss(initial ? cells - initial : cells);
  });

  // Block coordinate descent: the linear fit alternates with rounds of epochs.
  constexpr Index kRoundCount = 4;
  for (Index round = 1; round <= kRoundCount; ++round) {
    loss = regulariser(round > 1 ? build_loss() : loss);
    const CheckpointScope scope(context.checkpoint(), fmt::format("round-{}", round));
    trainer.begin_stage();
    trainer.run_until(adam_options.schedule.steps * round / kRoundCount, progress);
    decode();
    // Refining would undo a map constraint.
    if (!options.constraint) linear.refine(correction + drift);
    if (!options.decoder.epochs && should_stop_early(trainer.read_losses())) break;
  }

  metadata.signal_scale = unit * scan.signal_scale;
  TensorFile model = make_decoder_file(decoder, inputs, metadata, scan.detector_count);
  std::vector<float> offsets = linear.offsets().read();
  for (float& offset : offsets) offset /= unit;
  model.tensors["ring_offsets"] = {{std::ssize(offsets)}, offsets};
  const std::vector<float> losses = trainer.read_losses();
  // Without a decoder the loss would be about one, plus the regulariser's terms.
  if (!options.constraint && losses.back() > 4 * (options.model ? 1 : std::max(1.F, losses[0]))) {
    throw std::runtime_error(
        fmt::format("{}: the decoder's loss is {:.3g} times that of no decoder; it diverged, or "
                    "needs more `epochs`",
                    scan.source, losses.back()));
  }
  return {std::move(model), std::move(correction), std::move(drift), losses, has_converged(losses)};
}

}  // namespace skytape
