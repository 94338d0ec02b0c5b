// Kernel benchmarks. Besides Google Benchmark's options it takes --device=cpu|cuda[:N], and
// --save=DIR, which writes a case's weights, inputs and result as raw arrays, for comparisons.

#include <benchmark/benchmark.h>

#include <filesystem>
#include <ranges>

#include "autograd/adam.h"
#include "autograd/tape.h"
#include "io/system/files.h"
#include "mapmaking/decoder/fit_loss.h"
#include "mapmaking/simulation/simulator.h"
#include "models/decoder.h"
#include "models/unet.h"
#include "ops/elementwise.h"
#include "ops/open_device.h"

namespace skytape {
namespace {

struct Settings {
  std::string device = "cpu";
  std::filesystem::path save_directory;
};

Parameters make_random_parameter(Context& context, const Shape& shape) {
  return {context, {{"x", shape, 1}}, Random(1)};
}

// A model's last layer is initialised to zero, which would make the timings unrepresentative.
void perturb_parameters(const Parameters& parameters) {
  const Tensor& values = parameters.values();
  values.assign(values + 0.01F * make_random_parameter(values.context(), values.shape())[0]);
}

Tensor make_random_tensor(Context& context, const Shape& shape) {
  Tensor tensor = make_random_parameter(context, shape)[0];
  tensor.stop_gradient();
  return tensor;
}

template <class Values>
void save_array(const std::filesystem::path& path, const Values& values) {
  write_file(path, std::string_view(reinterpret_cast<const char*>(values.data()),
                                    values.size() * sizeof(values[0])));
}

void save_network(const std::filesystem::path& directory, const Parameters& weights,
                  const Tensor& input, const Tensor& result,
                  const std::optional<Tensor>& target = {}) {
  for (const auto& [i, spec] : std::views::enumerate(weights.specs())) {
    save_array(directory / spec.name, weights[i].read());
  }
  save_array(directory / "input", input.read());
  save_array(directory / "result", result.read());
  if (target) save_array(directory / "target", target->read());
}

void time_step(benchmark::State& state, Context& context, const std::function<void()>& body) {
  Step step(context, body);
  const Tensor fence = Tensor::zeros(context, {1});
  step();
  for ([[maybe_unused]] auto iteration : state) {
    step();
    benchmark::DoNotOptimize(fence.item());  // synchronises the device
  }
  state.counters["MiB"] = static_cast<double>(context.get_reserved_bytes()) / (1 << 20);
}

void time_unet_forward(benchmark::State& state, const Settings& settings) {
  Context context(open_device(settings.device));
  const UNet unet(context, {}, Random(0));
  perturb_parameters(unet.parameters());
  const Tensor image = make_random_tensor(context, {1, 384, 384, 2});
  if (!settings.save_directory.empty()) {
    save_network(settings.save_directory, unet.parameters(), image, unet(image));
  }
  time_step(state, context, [&] { unet(image); });
}

void time_unet_train_step(benchmark::State& state, const Settings& settings) {
  Context context(open_device(settings.device));
  const UNet unet(context, {}, Random(0));
  perturb_parameters(unet.parameters());
  const Tensor images = make_random_tensor(context, {8, 128, 128, 2});
  const Tensor targets = make_random_tensor(context, {8, 128, 128, 1});
  const Adam adam(context, {&unet.parameters()}, {});
  const auto differentiate = [&] {
    Tape tape(context);
    tape.backward(mean_square(unet(images) - targets));
  };
  if (!settings.save_directory.empty()) {
    differentiate();
    save_network(settings.save_directory, unet.parameters(), images,
                 unet.parameters()[0].gradient(), targets);
  }
  time_step(state, context, [&] {
    differentiate();
    adam.step();
  });
}

void time_crossing_loss(benchmark::State& state, const Settings& settings, CellGrid grid,
                        CrossingForm form) {
  // Google Benchmark calls each case several times, and the cases share the scan. It is never
  // destroyed, because the CUDA runtime may be unloaded before static objects are.
  static Context& context = *new Context(open_device(settings.device));
  static const Scan& scan = *new Scan(
      sort_by_pixel(context, {simulate_rings({.nside = 512, .ring_count = 6752}, 0, Random(0))}));
  grid.ring_range = scan.get_ring_range();
  const GridSampler sampler(scan, grid, InterpolationKind::kConstant);
  const std::optional<MapConstraint> no_constraint;
  const FitLoss loss(scan, sampler, no_constraint, form);
  const Quadratic crossing_loss = loss.build_quadratic(make_constant_signal(0), 1);
  const Parameters cells = make_random_parameter(context, {grid.size(scan)});
  const auto differentiate = [&] {
    Tape tape(context);
    tape.backward(crossing_loss(cells[0]));
  };
  if (const auto& directory = settings.save_directory; !directory.empty()) {
    save_array(directory / "offsets", scan.offsets.to_host(context));
    save_array(directory / "weight", scan.weight.to_host(context));
    save_array(directory / "datum", scan.difference.to_host(context));
    save_array(directory / "cell", sampler.list_observations().cell.to_host(context));
    save_array(directory / "input", cells[0].read());
    differentiate();
    save_array(directory / "result", cells[0].gradient().read());
  }
  time_step(state, context, differentiate);
  state.counters["observations"] = static_cast<double>(scan.size());
  state.counters["entries"] = static_cast<double>(loss.matrix().count_entries());
  constexpr Index kEntryBytes = 8;
  state.SetBytesProcessed(state.iterations() * loss.matrix().count_entries() * kEntryBytes);
}

void time_crossing_segmented(benchmark::State& state, const Settings& settings) {
  time_crossing_loss(state, settings, {0, 128}, CrossingForm::kSegmented);
}

void time_crossing_pairs(benchmark::State& state, const Settings& settings) {
  time_crossing_loss(state, settings, {1024, 512}, CrossingForm::kPairs);
}

void time_decoder(benchmark::State& state, const Settings& settings, DecoderArch arch,
                  Index item_count) {
  Context context(open_device(settings.device));
  const DecoderConfig config = DecoderConfig::standard(arch);
  const Decoder decoder(context, config, Random(0));
  perturb_parameters(decoder.weights());
  const Parameters inputs = make_random_parameter(context, {item_count, config.input_count});
  const Tensor gradient =
      make_random_tensor(context, {item_count * config.row_count(), config.column_count()});
  const auto differentiate = [&] {
    Tape tape(context);
    tape.backward(decoder(inputs[0]), gradient);
  };
  if (!settings.save_directory.empty()) {
    differentiate();
    save_network(settings.save_directory, decoder.weights(), inputs[0],
                 decoder.weights()[0].gradient(), gradient);
  }
  time_step(state, context, differentiate);
}

void time_decoder_1d(benchmark::State& state, const Settings& settings) {
  time_decoder(state, settings, DecoderArch::k1d, 27006);
}

void time_decoder_2d(benchmark::State& state, const Settings& settings) {
  time_decoder(state, settings, DecoderArch::k2dWide, 1);
}

int run_benchmarks(int argc, char** argv) {
  using Case = void (*)(benchmark::State&, const Settings&);
  benchmark::Initialize(&argc, argv);
  Settings settings;
  for (const std::string argument : std::span(argv + 1, argv + argc)) {
    const std::string value = argument.substr(argument.find('=') + 1);
    if (argument.starts_with("--device=")) {
      settings.device = value;
    } else {
      require(argument.starts_with("--save="), "unknown option {}", argument);
      settings.save_directory = value;
    }
  }
  benchmark::AddCustomContext("device", open_device(settings.device)->name());
  for (const auto& [name, function] :
       {std::pair<const char*, Case>{"unet/forward", time_unet_forward},
        {"unet/train_step", time_unet_train_step},
        {"crossing_loss/segmented", time_crossing_segmented},
        {"crossing_loss/pairs", time_crossing_pairs},
        {"decoder1d/train_step", time_decoder_1d},
        {"decoder2d/train_step", time_decoder_2d}}) {
    benchmark::RegisterBenchmark(name, function, settings)
        ->UseRealTime()
        ->Unit(benchmark::kMillisecond);
  }
  benchmark::RunSpecifiedBenchmarks();
  return 0;
}

}  // namespace
}  // namespace skytape

int main(int argc, char** argv) {
  try {
    return skytape::run_benchmarks(argc, argv);
  } catch (const std::exception& error) {
    fmt::print(stderr, "s3bench: {}\n", error.what());
    return 2;
  }
}
