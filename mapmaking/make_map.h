#pragma once

#include "mapmaking/decoder/decoder_fit.h"
#include "sky/sky_map.h"

namespace skytape {

enum class SkyMethod : std::uint8_t { kAuto, kDecoder, kDestripe, kTemplate, kBinned };
inline constexpr Choices<SkyMethod, 5> kSkyMethods{
    {"auto", "decoder", "destripe", "template", "binned"}};

enum class Stokes : std::uint8_t { kI, kIQU };
inline constexpr Choices<Stokes, 2> kStokes{{"I", "IQU"}};

struct SkyMapOptions {
  SkyMethod method = SkyMethod::kDecoder;
  std::optional<SidelobeTemplate> lobes;  // required by kTemplate, optional for kAuto and kDecoder
  bool fit_shift = false;                 // for kTemplate; always fitted with a decoder
  bool fixed_gains = false;
  bool force_decoder = false;  // kAuto otherwise skips it if the residual is incoherent
  DecoderFitOptions fit;
  // If absent, kIQU where the input has polarisation angles and most pixels are solvable.
  std::optional<Stokes> stokes;
  // Baselines of this length replace ring offsets. They have a noise prior, except with kDestripe.
  // If absent, kAuto chooses the length.
  std::optional<double> baseline_seconds;
  // Maps in the scan's pixels and frame, whose amplitudes are fitted for each detector.
  std::vector<SkyMap> sky_templates;
};

struct SkyResult {
  SkyMap map;             // on the root rank
  LazySignal correction;  // must not outlive the scan or the options
  TensorFile model;       // of the decoder
  std::vector<float> losses;
  std::vector<double> gains;  // of each detector, after a fit
  bool converged = true;
  Record details;
};

SkyResult make_map(Context& context, const Scan& scan, const SkyMapOptions& options, Random random,
                   const Progress& progress = ignore_progress);

}  // namespace skytape
