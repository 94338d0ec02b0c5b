// DLPosterior: samples of κ given the shear, under the prior that a denoiser has learned.
//
// With t the minimum noise of any pixel, the noise splits into white noise of rms t and a
// remainder. Gibbs sampling then alternates between a messenger, m = κ + that white noise, and κ
// (Elsner and Wandelt 2013). Given κ and γ, m is Gaussian pixel by pixel. Given m, κ is a
// denoiser's posterior, which reverse diffusion draws. Both moves are exact for a Gaussian prior,
// whatever their step sizes.

#include <cmath>

#include "autograd/batches.h"
#include "cluster/distributed_loop.h"
#include "massmap/methods/method.h"
#include "massmap/methods/method_functors.h"
#include "massmap/networks/model_range_check.h"
#include "models/denoiser.h"
#include "ops/elementwise.h"
#include "ops/noise.h"

namespace skytape {
namespace {

class PosteriorSampler : public Method {
 public:
  explicit PosteriorSampler(const MethodInputs& inputs)
      : inputs_(inputs), noise_level_(find_min_sigma(inputs.field.survey())) {
    const ShearField& field = inputs.field;
    constexpr Index kMaxPixelCount = Index{1} << 31;
    const ShearMaps& survey = field.survey();
    require(
        inputs.options.samples <= kMaxPixelCount / (survey.g1.count * survey.sigma.pixel_count()),
        "{}: {} samples of each map exceed the limit of 2^31 pixels in total", survey.source,
        inputs.options.samples);
    if (inputs.options.model) {
      denoiser_.emplace(field.context(), *inputs.options.model);
      noise_level_ = std::min(noise_level_, denoiser_->range().depth.high / field.pixel_arcmin());
    }
    data_weight_ =
        field.upload_sigma_function([&](float sigma) { return square(noise_level_ / sigma); });
    const Tensor ones(field.context(), data_weight_.shape());
    ones.fill(1);
    messenger_rms_ = static_cast<float>(noise_level_) * compute_square_root(ones - data_weight_);
  }

  // The two chains of a pair use antithetic random numbers, which reduces the variance of the mean.
  // A batch holds some pairs of every map, as [pair, map].
  Tensor estimate(const RandomStreams& randoms, const Progress& progress) override {
    constexpr Index kFloatsPerPixel = 200;
    const ShearField& field = inputs_.field;
    Context& context = field.context();
    const Index sample_count = inputs_.options.samples;
    const Tensor mean = inputs_.prior.get_wiener()(field.gamma()).x;
    const NoiseSchedule schedule = make_schedule();
    const GaussianSkySampler sampler(field, inputs_.prior.get_power());
    const auto run_pairs = [&](Index first, Index pair_count) {
      RandomStreams streams;
      for (Index pair = first; pair < first + pair_count; ++pair) {
        streams.append_range(make_substreams(randoms, pair));
      }
      const auto [kappa, gamma] = sampler(make_substreams(streams, 0));
      // The deviation of a Gaussian posterior's sample from its mean.
      const Tensor deviation = kappa - inputs_.prior.get_wiener()(gamma).x;
      const auto run_chains = [&](float sign) {
        const Tensor start = repeat_items(mean, std::ssize(streams)) + sign * deviation;
        return field.extract_field(run_chain(start, schedule, sign, make_substreams(streams, 1)));
      };
      return read_tensors(std::array{run_chains(1), run_chains(-1)});
    };
    const Shape shape = field.sigma().shape().with_dimension(0, field.map_count());
    const auto commit = [&](const DistributedLoop::Result& pair_samples, Index pair_count) {
      for (Index pair = 0; pair < pair_count; ++pair) {
        for (const std::span<const float> chains : pair_samples) {
          samples_.append_range(chains.subspan(pair * shape.size(), shape.size()));
        }
      }
    };
    samples_.clear();
    samples_.reserve(sample_count * shape.size());
    DistributedLoop loop(context.ranks(), context.checkpoint(), "sampling", sample_count / 2,
                         choose_batch_size(context, sample_count / 2, mean.size(), kFloatsPerPixel),
                         {{"samples", &samples_}});
    loop.run(run_pairs, commit, progress);
    loop.stage().close();

    mean_.assign(shape.size(), 0);
    for (Index i = 0; i < std::ssize(samples_); ++i) {
      mean_[i % shape.size()] += samples_[i] / static_cast<float>(sample_count);
    }
    return field.pad_to_grid({context, shape, mean_});
  }

  Tensor compute_rms_error(const Tensor& estimate) override {
    std::vector<float> variance(mean_.size());
    for (std::size_t i = 0; i < samples_.size(); ++i) {
      variance[i % mean_.size()] += square(samples_[i] - mean_[i % mean_.size()]) /
                                    static_cast<float>(inputs_.options.samples);
    }
    const Shape shape = inputs_.field.sigma().shape().with_dimension(0, estimate.shape()[0]);
    return compute_square_root({estimate.context(), shape, variance});
  }

  void validate_survey(bool /*with_errors*/) const override {
    if (!inputs_.options.model) return;
    require_in_range(*inputs_.options.model, inputs_.field.survey(),
                     noise_level_ * inputs_.field.pixel_arcmin());
  }

  double get_relative_cost() const override {
    return static_cast<double>(inputs_.options.samples * get_sweep_count()) / 2;
  }
  Record get_details() const override {
    return {{"samples", inputs_.options.samples}, {"iterations", get_sweep_count()}};
  }
  std::vector<float> get_samples() const override {
    const Index pixel_count = inputs_.field.sigma().size();
    std::vector<float> by_map;
    by_map.reserve(samples_.size());
    for (Index first = 0; first < std::ssize(mean_); first += pixel_count) {
      for (Index i = first; i < std::ssize(samples_); i += std::ssize(mean_)) {
        by_map.append_range(std::span(samples_).subspan(i, pixel_count));
      }
    }
    return by_map;
  }

 private:
  // A step of reverse diffusion from the level t to s: x ← D + (s / t)² (x - D) + noise.
  struct DiffusionStep {
    std::function<Tensor(const Tensor&)> denoise;
    Tensor retention;            // (s / t)², for each spectrum
    FourierFilter noise_filter;  // takes the covariance of κ around D from the Gaussian prior
  };

  struct NoiseSchedule {
    std::vector<DiffusionStep> steps;
    std::vector<Index> step_counts;  // that each spectrum needs
  };

  Index get_sweep_count() const { return inputs_.options.iterations.value(); }

  std::function<Tensor(const Tensor&)> make_denoiser(double level) const {
    const ShearField& field = inputs_.field;
    if (!denoiser_) {
      return field.shear().replace_response(
          inputs_.prior.get_power().transform(WhiteNoiseShrinkage{level}));
    }
    const Tensor noise(field.context(), {1, 2},
                       {static_cast<float>(level), static_cast<float>(field.pixel_arcmin())});
    return [&denoiser = *denoiser_, noise](const Tensor& x) {
      return denoiser(x, repeat_items(noise, x.shape()[0]));
    };
  }

  // Halves the level until it is below the signal's rms, then goes to zero. A map whose signal is
  // stronger finishes sooner, and the later steps leave it unchanged.
  NoiseSchedule make_schedule() const {
    const ShearField& field = inputs_.field;
    const ModePower& power = inputs_.prior.get_power();
    const double min_level =
        denoiser_ ? denoiser_->range().depth.low / field.pixel_arcmin() : noise_level_ / 16;
    const std::vector<float> variances = power.compute_means(power.quadrants()).read();
    std::vector<float> retention(variances.size());
    std::vector<DiffusionStep> steps;
    std::vector<Index> step_counts(retention.size());
    for (double t = noise_level_; steps.empty() || std::ranges::contains(retention, 0.25F);
         t /= 2) {
      for (std::size_t i = 0; i < retention.size(); ++i) {
        const double final_level = std::max(0.25 * std::sqrt(variances[i]), min_level);
        const bool has_ended = !steps.empty() && t < final_level;
        step_counts[i] += has_ended ? 0 : 1;
        retention[i] = has_ended ? 1 : (t / 2 >= final_level ? 0.25F : 0);
      }
      const Tensor fractions(field.context(), {std::ssize(retention)}, retention);
      steps.push_back(
          {make_denoiser(t), fractions,
           field.shear().replace_response(power.transform(DiffusionNoise{{t}, fractions.data()}))});
    }
    return {steps, step_counts};
  }

  Tensor run_chain(Tensor kappa, const NoiseSchedule& schedule, float sign,
                   const RandomStreams& randoms) const {
    const ShearField& field = inputs_.field;
    const Index chain_count = std::ssize(randoms);
    const Tensor gamma = repeat_items(field.gamma(), chain_count);
    for (Index sweep = 0; sweep < get_sweep_count(); ++sweep) {
      // A map's draws are numbered by its own steps, independently of the rest of the batch.
      Index draw_index = 0;
      const auto draw_noise = [&](const Shape& shape) {
        RandomStreams streams = randoms;
        for (std::size_t i = 0; i < streams.size(); ++i) {
          const Index step_count = schedule.step_counts[i % schedule.step_counts.size()];
          streams[i] = streams[i].make_stream(sweep * (1 + step_count) + draw_index);
        }
        ++draw_index;
        return sign * draw_white_noise(field.context(), shape, streams);
      };
      kappa = kappa + field.shear().apply_transposed(
                          multiply_planes(data_weight_, gamma - field.shear()(kappa)) +
                          multiply_planes(messenger_rms_, draw_noise(gamma.shape())));
      for (const DiffusionStep& step : schedule.steps) {
        const Tensor denoised = step.denoise(kappa);
        kappa = denoised +
                scale_items(repeat_items(step.retention, chain_count), kappa - denoised) +
                step.noise_filter(draw_noise(kappa.shape()));
      }
      kappa = subtract_item_means(kappa);
    }
    return kappa;
  }

  MethodInputs inputs_;
  double noise_level_;
  std::optional<Denoiser> denoiser_;
  Tensor data_weight_, messenger_rms_;
  std::vector<float> samples_, mean_;  // [samples, maps, pixels] and [maps, pixels]
};

}  // namespace

std::unique_ptr<Method> make_posterior_method(const MethodInputs& inputs) {
  return std::make_unique<PosteriorSampler>(inputs);
}

}  // namespace skytape
