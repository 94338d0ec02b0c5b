#pragma once

#include <cmath>
#include <cstdint>

#include "autograd/launch.h"

namespace skytape {

// The learning rate: a linear warm-up, times an optional cosine decay to zero over `steps`.
struct Schedule {
  enum class Decay : std::uint8_t { kNone, kCosine };

  float rate = 1e-3F;
  Decay decay = Decay::kNone;
  Index steps = 1;
  Index warm_up_steps = 0;

  SKYTAPE_PORTABLE float get_rate(Index step) const {
    constexpr float kPi = 3.14159265F;
    const float fraction = fminf(1, static_cast<float>(step) / static_cast<float>(steps));
    const float warm_up_factor =
        fminf(1, static_cast<float>(step + 1) / static_cast<float>(warm_up_steps + 1));
    if (decay == Decay::kCosine) return warm_up_factor * (rate * (1 + cosf(kPi * fraction)) / 2);
    return warm_up_factor * rate;
  }
};

struct AdamOptions {
  Schedule schedule;
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float epsilon = 1e-8F;
};

// Resides in device memory, so that a recorded step advances it without the host.
struct AdamCounter {
  Index completed_steps;
  float corrected_rate;
  float variance_correction;
};

struct AdamAdvance {
  AdamOptions options;
  AdamCounter* counter;

  SKYTAPE_PORTABLE void operator()(Index /*i*/) const {
    const float rate = options.schedule.get_rate(counter->completed_steps);
    const auto count = static_cast<float>(++counter->completed_steps);
    counter->corrected_rate = rate / (1 - powf(options.beta1, count));
    counter->variance_correction = 1 / (1 - powf(options.beta2, count));
  }
};
SKYTAPE_KERNEL(ForEach<AdamAdvance>);

struct AdamUpdate {
  AdamOptions options;
  const AdamCounter* counter;
  float* gradient;
  float* mean;
  float* variance;
  float* value;

  SKYTAPE_PORTABLE void operator()(Index i) const {
    const float g = gradient[i];
    gradient[i] = 0;  // in case the next loss does not depend on this parameter
    mean[i] = options.beta1 * mean[i] + (1 - options.beta1) * g;
    variance[i] = options.beta2 * variance[i] + (1 - options.beta2) * g * g;
    value[i] -= counter->corrected_rate * mean[i] /
                (sqrtf(variance[i] * counter->variance_correction) + options.epsilon);
  }
};
SKYTAPE_KERNEL(ForEach<AdamUpdate>);

struct LogLoss {
  const AdamCounter* counter;
  const float* loss;
  float* history;

  SKYTAPE_PORTABLE void operator()(Index /*i*/) const { history[counter->completed_steps] = *loss; }
};
SKYTAPE_KERNEL(ForEach<LogLoss>);

}  // namespace skytape
