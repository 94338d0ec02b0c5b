#include "mapmaking/make_map.h"

#include "mapmaking/decoder/prior.h"

namespace skytape {
namespace {

// A constant is in the null space of the crossing loss, so the weighted mean is set to zero.
void remove_mean_correction(const Scan& scan, SkyResult& result) {
  SkyMap& map = result.map;
  const double inverse_scale = 1 / scan.weight_scale;
  double sum = 0;
  double weight = 0;
  for (std::size_t p = 0; p < map.values.size(); ++p) {
    sum += inverse_scale * map.weight[p] * map.correction[p];
    weight += inverse_scale * map.weight[p];
  }
  const double mean = scan.ranks.all_reduce_sum(sum) / scan.ranks.all_reduce_sum(weight);
#pragma omp parallel for schedule(static)
  for (std::size_t p = 0; p < map.values.size(); ++p) {
    if (map.values[p] == kUnseen) continue;
    map.values[p] += mean;
    map.correction[p] -= mean;
  }
  result.correction =
      result.correction - make_constant_signal(static_cast<float>(mean / scan.signal_scale));
}

SkyResult fit_correction(Context& context, const Scan& scan, const SkyMapOptions& options,
                         Random random, const Progress& progress) {
  require(options.lobes || options.method != SkyMethod::kTemplate,
          "`method` template needs `template`");
  const bool is_auto = options.method == SkyMethod::kAuto;
  const bool is_destripe = options.method == SkyMethod::kDestripe;
  const bool uses_decoder = options.method == SkyMethod::kDecoder || (is_auto && scan.has_spin);
  const SidelobeTemplate* lobes = options.lobes && !is_destripe ? &*options.lobes : nullptr;
  const std::optional<double> seconds = options.baseline_seconds;
  TemplateFit linear(scan,
                     {.lobes = lobes,
                      .fit_shift = lobes != nullptr && (uses_decoder || options.fit_shift),
                      .fit_shape = lobes != nullptr && uses_decoder,
                      .fit_gains = !options.fixed_gains,
                      .sky_templates = options.sky_templates},
                     is_destripe && seconds
                         ? OffsetTemplate(scan, BaselineLayout(scan, *seconds), nullptr)
                         : OffsetTemplate(scan));
  linear.check_gains();
  if (uses_decoder) {
    linear.set_offset_penalty(
        compute_offset_penalty(scan, make_data_signal() - linear.make_term_signal()));
    linear.refine(make_constant_signal(0));
  }

  // Baselines model drifts better than the decoder's grid does.
  const bool uses_baselines =
      !is_destripe && (seconds || (is_auto && scan.has_samples && !options.fit.constraint));
  const bool can_skip_decoder = is_auto && !options.force_decoder;
  const auto has_structure = [&] {
    const auto structure = analyse_residual(scan, make_data_signal() - linear.make_correction());
    return uses_baselines ? structure.is_coherent && !structure.has_few_rings
                          : structure.is_coherent || structure.drift > structure.noise;
  };
  SkyResult result{.correction = make_constant_signal(0)};
  if (uses_decoder && (!can_skip_decoder || has_structure())) {
    constexpr Index kAutoEpochs = 600;  // enough for 1d; a template's 2d-wide starts more slowly
    DecoderFitOptions fit_options = options.fit;
    if (can_skip_decoder && lobes == nullptr && !fit_options.decoder.epochs) {
      fit_options.decoder.epochs = kAutoEpochs;
    }
    DecoderFit decoder_fit = fit_decoder(context, scan, linear, fit_options, random, progress);
    result.details = {{"architecture", decoder_fit.model.metadata.at("architecture")},
                      {"epochs", std::ssize(decoder_fit.losses)},
                      {"first_loss", static_cast<double>(decoder_fit.losses.front())},
                      {"final_loss", static_cast<double>(decoder_fit.losses.back())}};
    result.correction =
        uses_baselines ? decoder_fit.correction : decoder_fit.correction + decoder_fit.drift;
    result.model = std::move(decoder_fit.model);
    result.losses = std::move(decoder_fit.losses);
    result.converged = decoder_fit.converged;
  }
  // Baselines come last, because they would absorb a part of the side lobes.
  if (is_destripe && seconds) {
    result.details.emplace_back("baseline_seconds", *seconds);
  } else if (uses_baselines) {
    result.details.append_range(linear.fit_baselines(result.correction, seconds));
  }
  result.correction = linear.make_correction() + result.correction;
  result.gains = linear.get_gains();
  result.converged = result.converged && linear.converged();
  result.details = linear.get_details() + result.details;
  return result;
}

}  // namespace

SkyResult make_map(Context& context, const Scan& scan, const SkyMapOptions& options, Random random,
                   const Progress& progress) {
  SkyResult result = options.method == SkyMethod::kBinned
                         ? SkyResult{.correction = make_constant_signal(0)}
                         : fit_correction(context, scan, options, random, progress);
  context.trim();
  result.map = scan.bin_map(result.correction);
  if (options.method != SkyMethod::kBinned) remove_mean_correction(scan, result);
  return result;
}

}  // namespace skytape
