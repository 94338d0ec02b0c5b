#include "models/crop_training.h"

#include <numeric>
#include <optional>

#include "autograd/batches.h"
#include "autograd/trainer.h"
#include "ops/crop_functors.h"
#include "ops/elementwise.h"

namespace skytape {
namespace {

constexpr Index kUsesPerPixel = 3;
constexpr Index kPoolPixels = Index{12} << 20;
constexpr Index kStepsPerRefill = 50;
constexpr Index kValidationCount = 10;

class ExamplePool {
 public:
  // The capacity is about `pixel_count` pixels.
  ExamplePool(Context& context, const ExampleSource& examples, Index pixel_count,
              const CropTrainingOptions& options)
      : examples_(examples), batch_size_(options.batch), crop_size_(options.crop) {
    const ExampleBatch first = examples(0, 1);
    const Shape& shape = first.planes.shape();
    require(crop_size_ <= std::min(shape[2], shape[3]), "`crop` {} does not fit in maps of {} x {}",
            crop_size_, shape[3], shape[2]);
    const Index count = std::max<Index>(2, pixel_count / (shape[2] * shape[3]));
    planes_ = Tensor(context, shape.with_dimension(0, count));
    scalars_ = Tensor(context, first.scalars.shape().with_dimension(0, count));
    add(first);
  }

  Index size() const { return planes_.shape()[0]; }

  // Replaces the oldest examples until `pixel_count` pixels have been added and the pool is full.
  void refill(Index pixel_count, const Progress& progress = ignore_progress) {
    constexpr Index kFloatsPerPixel = 200;  // to generate an example, including inference
    const Index example_pixels = planes_.shape()[2] * planes_.shape()[3];
    const Index target = std::max(size(), pixel_count / example_pixels);
    Context& context = planes_.context();
    const Ranks& ranks = context.ranks();
    added_count_ = std::max(added_count_, target - size());  // earlier ones would only be replaced
    if (added_count_ >= target) return;
    std::vector batch_size{
        choose_batch_size(context, target - added_count_, example_pixels, kFloatsPerPixel)};
    ranks.broadcast(batch_size);
    while (added_count_ < target) {
      const Index first = added_count_ + ranks.rank() * batch_size[0];
      const Index count = std::min(batch_size[0], target - first);
      add_from_all_ranks(count > 0 ? examples_(first, count) : ExampleBatch());
      progress("preparing examples", added_count_, target);
    }
  }

  // This rank's term of the loss for the counter's step, or null if it has no items.
  Tensor compute_local_loss(const std::function<Tensor(const Batch&)>& loss, Random random,
                            const AdamCounter* counter) const {
    const Ranks::IndexRange items = planes_.context().ranks().get_local_range(batch_size_);
    if (items.size == 0) return {};
    return static_cast<float>(items.size) / static_cast<float>(batch_size_) *
           loss(sample_batch(items, random, counter));
  }

 private:
  Batch sample_batch(Ranks::IndexRange items, Random random, const AdamCounter* counter) const {
    Context& context = planes_.context();
    const Shape& pool = planes_.shape();
    const Index scalar_count = scalars_.shape()[1];
    Batch batch{{}, Tensor(context, {items.size, scalar_count}), counter, items.first, batch_size_};
    const Array<Crop> crops(context, items.size);
    for_each(context, items.size,
             DrawCrops{random, counter, items.first, pool[0], pool[1], pool[2], pool[3], crop_size_,
                       scalar_count, scalars_.data(), crops.data(), batch.scalars.data()});
    for (Index plane = 0; plane < pool[1]; ++plane) {
      const Tensor& output =
          batch.planes.emplace_back(context, Shape{items.size, crop_size_, crop_size_});
      for_each(context, {items.size * crop_size_, crop_size_},
               ExtractCrops{crop_size_, planes_.data() + plane * pool[2] * pool[3], crops.data(),
                            output.data()});
    }
    return batch;
  }

  void add_from_all_ranks(const ExampleBatch& local) {
    Context& context = planes_.context();
    if (context.ranks().size() == 1) return add(local);
    for (MessageBuffer& buffer : context.ranks().all_gather(
             local.planes ? MessageBuffer::from_arrays(local.planes.read(), local.scalars.read())
                          : MessageBuffer())) {
      if (!buffer.has_unread_data()) continue;
      std::vector<float> planes;
      std::vector<float> scalars;
      buffer.unpack(planes, scalars);
      const Index count = std::ssize(scalars) / scalars_.shape()[1];
      add({{context, planes_.shape().with_dimension(0, count), planes},
           {context, scalars_.shape().with_dimension(0, count), scalars}});
    }
  }

  // The pool is a ring buffer.
  void add(const ExampleBatch& batch) {
    for (Index completed = 0; completed < batch.planes.shape()[0];) {
      const Index slot = added_count_ % size();
      const Index count = std::min(batch.planes.shape()[0] - completed, size() - slot);
      planes_.slice_items(slot, count).assign(batch.planes.slice_items(completed, count));
      scalars_.slice_items(slot, count).assign(batch.scalars.slice_items(completed, count));
      added_count_ += count;
      completed += count;
    }
  }

  const ExampleSource& examples_;
  Index batch_size_, crop_size_;
  Index added_count_ = 0;
  Tensor planes_, scalars_;
};

}  // namespace

void CropTrainingOptions::validate() const {
  require(steps >= 1 && steps <= 100'000'000, "`steps` must be from 1 to 10^8, not {}", steps);
  require(batch >= 1 && batch <= 4096, "`batch` must be from 1 to 4096, not {}", batch);
  require(crop >= 1 && crop <= 1024, "`crop` must be from 1 to 1024, not {}", crop);
  require(learning_rate > 0, "`learning_rate` must be positive, not {}", learning_rate);
}

TrainingRecord train_on_crops(const Parameters& parameters,
                              const std::function<Tensor(const Batch&)>& loss,
                              const ExampleSource& training, const ExampleSource& validation,
                              const CropTrainingOptions& options, Random random,
                              const Progress& progress) {
  options.validate();
  Context& context = parameters.values().context();
  const Index new_pixels_per_step = options.batch * square(options.crop) / kUsesPerPixel + 1;
  const Index pool_pixels = std::min(kPoolPixels, options.steps * new_pixels_per_step);
  ExamplePool pool(context, training, pool_pixels, options);
  std::optional<ExamplePool> held_out;
  if (validation) {
    held_out.emplace(context, validation, pool_pixels / 4, options).refill(0, progress);
  }

  // Every validation uses the same batches.
  const auto compute_validation_loss = [&](const ExamplePool& examples) {
    const Index batch_count = std::clamp<Index>(options.steps / 50, 1, 64);
    const Tensor terms = Tensor::zeros(context, {batch_count});
    for (Index i = 0; i < batch_count; ++i) {
      const Array counter(context, std::vector{AdamCounter{.completed_steps = -1 - i}});
      const Tensor term = examples.compute_local_loss(loss, random, counter.data());
      if (term) terms.slice_items(i, 1).assign(term);
    }
    const std::vector<float> values = terms.read();
    const double sum = std::accumulate(values.begin(), values.end(), 0.0);
    return static_cast<float>(context.ranks().all_reduce_sum(sum) /
                              static_cast<double>(batch_count));
  };

  const Schedule schedule{.rate = static_cast<float>(options.learning_rate),
                          .decay = Schedule::Decay::kCosine,
                          .steps = options.steps,
                          .warm_up_steps = std::min<Index>(300, options.steps / 10)};
  const Adam adam(context, {&parameters}, {.schedule = schedule, .beta2 = 0.99F});
  Trainer trainer(
      adam, [&] { return pool.compute_local_loss(loss, random, adam.counter().data()); },
      Trainer::LossKind::kPartial);
  trainer.begin_stage();
  std::vector<float> validation_losses;
  std::vector<float> best_parameters;
  Stage validation_stage(context.checkpoint(), "validation",
                         {{"losses", &validation_losses}, {"best", &best_parameters}});
  const Index restored_count = context.ranks().all_reduce_sum(
      std::ssize(validation_losses));  // zero except on the root rank
  validation_stage.require_consistent(best_parameters.empty() ||
                                      std::ssize(best_parameters) == parameters.values().size());

  TrainingRecord record;
  for (Index completed = 0, resumed_step = trainer.completed_steps(); completed < options.steps;) {
    const Index start_step =
        std::exchange(completed, std::min(completed + kStepsPerRefill, options.steps));
    if (completed > resumed_step) {
      pool.refill(pool_pixels / 2 + start_step * new_pixels_per_step,
                  start_step <= resumed_step ? progress : ignore_progress);
      trainer.run_until(completed, progress);
    }
    if (!held_out || completed * kValidationCount / options.steps ==
                         start_step * kValidationCount / options.steps) {
      continue;
    }
    record.validation_steps.push_back(completed);
    if (std::ssize(record.validation_steps) <= restored_count) continue;
    validation_stage.update([&, current_loss = compute_validation_loss(*held_out)] {
      validation_losses.push_back(current_loss);
      if (current_loss <= std::ranges::min(validation_losses)) {
        best_parameters = parameters.values().read();
      }
    });
  }
  if (!best_parameters.empty()) parameters.values().write(best_parameters);
  record.losses = trainer.read_losses();
  record.validation_losses = validation_losses;
  return record;
}

}  // namespace skytape
