#include "mapmaking/decoder/direct_training.h"

#include <cmath>
#include <set>

#include "autograd/trainer.h"
#include "io/signal_unit.h"
#include "io/system/free_memory.h"
#include "ops/elementwise.h"
#include "ops/solvers/smoothness.h"

namespace skytape {
namespace {

struct BinnedCells {
  std::vector<double> weight, mean;
};

// The cells at each shift. Only the rings in `numbers` are binned; in 1-D they are the grid's rows.
std::vector<BinnedCells> bin_cells(const Rings& rings, const CellGrid& grid,
                                   const std::vector<Index>& numbers,
                                   const std::vector<double>& shifts_degrees) {
  const Index row_count = grid.rows_per_detector > 0 ? grid.rows_per_detector : std::ssize(numbers);
  const PhaseAxis axis{grid.column_count};
  const std::vector<double> zeros(row_count * grid.column_count);
  std::vector<BinnedCells> shifted(shifts_degrees.size(), {zeros, zeros});
  rings.for_each_batch([&](const RingBatch& batch) {
    const RingIndex numbering = index_rings(batch);
    std::vector<Index> row_indices;
    for (const Index number : numbering.numbers) {
      const Index row = grid.rows_per_detector > 0
                            ? static_cast<Index>(grid.get_row_position(number))
                            : std::ranges::lower_bound(numbers, number) - numbers.begin();
      row_indices.push_back(std::ranges::binary_search(numbers, number) ? row : -1);
    }
    for (std::size_t k = 0; k < shifted.size(); ++k) {
      for (Index i = 0; i < batch.size(); ++i) {
        const Index row = row_indices[numbering.indices[i]];
        if (row < 0) continue;
        const double phase = wrap_phase(batch.phase[i] + shifts_degrees[k] * kDegree);
        const Index cell = row * grid.column_count + axis.get_column(axis.get_position(phase));
        shifted[k].weight[cell] += batch.weight[i];
        shifted[k].mean[cell] += batch.weight[i] * batch.signal[i];
      }
    }
  });
  for (auto& [weight, mean] : shifted) {
    for (std::size_t c = 0; c < mean.size(); ++c) mean[c] /= weight[c] > 0 ? weight[c] : 1;
  }
  return shifted;
}

void subtract_reference(const BinnedCells& reference, double threshold, BinnedCells& cells) {
  for (std::size_t c = 0; c < cells.mean.size(); ++c) {
    const double difference = cells.mean[c] - reference.mean[c];
    cells.mean[c] = std::abs(difference) < threshold ? 0 : difference;
    if (cells.weight[c] > 0) {
      cells.weight[c] *= reference.weight[c] / (cells.weight[c] + reference.weight[c]);
    }
  }
}

std::vector<Index> collect_ring_numbers(const DirectTrainingData& data) {
  std::set<Index> numbers;
  for (const Rings& rings : data.examples) {
    if (data.reference) {
      require_same_grid(rings.grid, rings.source, data.reference->grid, data.reference->source);
      require_same_unit(rings.unit, rings.source, data.reference->unit, data.reference->source);
    }
    Index observation_count = 0;
    rings.for_each_batch([&](const RingBatch& batch) {
      for (const Index number : index_rings(batch).numbers) numbers.insert(number);
      observation_count += batch.size();
    });
    require(observation_count > 0,
            "{}: has no observation with a positive weight and finite values", rings.source);
  }
  return {numbers.begin(), numbers.end()};
}

BinnedCells bin_training_sets(const DirectTrainingData& data, const CellGrid& grid,
                              const std::vector<Index>& numbers) {
  std::vector<BinnedCells> reference;
  if (data.reference) reference = bin_cells(*data.reference, grid, numbers, data.shifts_degrees);
  BinnedCells combined;
  for (const Rings& rings : data.examples) {
    for (std::size_t k = 0;
         BinnedCells& cells : bin_cells(rings, grid, numbers, data.shifts_degrees)) {
      if (data.reference) subtract_reference(reference[k++], data.threshold, cells);
      std::ranges::copy(cells.weight, std::back_inserter(combined.weight));
      std::ranges::copy(cells.mean, std::back_inserter(combined.mean));
    }
  }
  return combined;
}

}  // namespace

TrainingResult train_directly(Context& context, const DirectTrainingData& data,
                              const DecoderOptions& options, Random random,
                              const Progress& progress) {
  constexpr Index kMaxSetCount = 256;
  const Index set_count = std::ssize(data.examples) * std::ssize(data.shifts_degrees);
  require(set_count >= 1 && set_count <= kMaxSetCount,
          "files times shifts must be from 1 to {}, not {}", kMaxSetCount, set_count);
  require(data.threshold >= 0, "`threshold` must be non-negative, got {}", data.threshold);
  const Decoder decoder(context, options.make_config(DecoderArch::k2dWide), random);
  const DecoderConfig& config = decoder.config();
  const AdamOptions adam_options = options.make_adam_options(config);
  const std::vector<Index> numbers = collect_ring_numbers(data);
  const CellGrid grid = make_cell_grid(config, {numbers.front(), numbers.back()});
  // The binned cells, a step's grids, and in 2-D the last hidden layer and its gradient.
  const bool is_1d = config.arch == DecoderArch::k1d;
  const auto cell_count = static_cast<double>(set_count * grid.column_count *
                                              (is_1d ? std::ssize(numbers) : config.row_count()));
  const double local_fraction = 1 / static_cast<double>(context.ranks().size());
  require_memory(
      cell_count *
          (16 + local_fraction * (24 + (is_1d ? 0 : static_cast<double>(config.channels) / 2))),
      data.examples[0].source, fmt::format("learning {} files and shifts", set_count));
  const BinnedCells cells = bin_training_sets(data, grid, numbers);

  const Index size = std::ssize(cells.mean);
  double total_weight = 0;
  double power = 0;
  for (Index c = 0; c < size; ++c) {
    total_weight += cells.weight[c];
    power += cells.weight[c] * square(cells.mean[c]);
  }
  require(power > 0, "{}: has no training signal: every cell is zero or below `threshold`",
          data.examples[0].source);
  const double scale = std::sqrt(power / total_weight);

  // The data sets are partitioned over the ranks.
  const Ranks::IndexRange local = context.ranks().get_local_range(set_count);
  const Index set_size = size / set_count;
  std::vector<float> values(local.size * set_size);
  const auto upload = [&](const auto& compute_value) {
    for (Index c = local.first * set_size; float& value : values) {
      value = static_cast<float>(compute_value(c++));
    }
    return Tensor(context, {std::ssize(values) / grid.column_count, grid.column_count}, values);
  };
  const Tensor target = upload([&](Index c) { return cells.mean[c] / scale; });
  const Tensor sqrt_weight = upload([&](Index c) {
    return std::sqrt(cells.weight[c] * static_cast<double>(size) / total_weight);
  });

  // In 2-D the initial inputs lie on a line, so that neighbouring shifts get neighbouring inputs.
  const Index item_count =
      config.arch == DecoderArch::k1d ? set_count * std::ssize(numbers) : set_count;
  std::vector<float> initial_inputs(item_count * config.input_count,
                                    get_initial_input(config.arch));
  for (Index set = 0; config.arch != DecoderArch::k1d && set < set_count; ++set) {
    initial_inputs[set * config.input_count] =
        static_cast<float>(2 * set + 1 - set_count) / static_cast<float>(set_count);
  }
  const auto get_input_shape = [&](Index count) {
    return Shape{item_count / set_count * count, config.input_count};
  };
  const Parameters inputs(context,
                          {{"before", get_input_shape(local.first)},
                           {"own", get_input_shape(local.size)},
                           {"after", get_input_shape(set_count - local.first - local.size)}},
                          random);
  inputs.values().write(initial_inputs);

  // Too weak to bias observed cells, but strong enough to interpolate across empty ones.
  const float smoothing_weight = 0.01F / static_cast<float>(size);
  const Smoothness smoothness{smoothing_weight, smoothing_weight, 0, 0,
                              set_size / grid.column_count};
  const auto compute_loss_term = [&] {
    if (local.size == 0) return Tensor();
    const Tensor output = decoder(inputs[1]);
    return static_cast<float>(local.size) / static_cast<float>(set_count) *
               mean_square(multiply(sqrt_weight, output - target)) +
           compute_roughness(output, smoothness);
  };
  Trainer trainer(Adam(context, {&inputs, &decoder.weights()}, adam_options), compute_loss_term,
                  Trainer::LossKind::kPartial);
  trainer.begin_stage();
  trainer.run_until(adam_options.schedule.steps, progress);
  const Parameters all_inputs(context, {{kDecoderInputs, get_input_shape(set_count)}}, random);
  all_inputs.values().assign(inputs.values());
  return {make_decoder_file(decoder, all_inputs, {scale, grid.ring_range, true}, set_count),
          trainer.read_losses()};
}

}  // namespace skytape
