#pragma once

#include "autograd/launch.h"

namespace skytape {

// The extent is [items, pixels].
struct StackChannels {
  static constexpr int kMaxInputs = 6;
  struct Input {
    const float* values;
    Index channel_count;
    bool is_uniform;
  };

  Input inputs[kMaxInputs];
  Index input_count, channel_count;
  float* y;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    float* out = y + i.flat_index * channel_count;
    for (Index p = 0; p < input_count; ++p) {
      const Input input = inputs[p];
      const float* in =
          input.values + (input.is_uniform ? i.row : i.flat_index) * input.channel_count;
      for (Index k = 0; k < input.channel_count; ++k) *out++ = in[k];
    }
  }
};
SKYTAPE_KERNEL(ForEach<StackChannels>);

struct CopyStridedRows {
  const float* x;
  Index row_stride;  // of y
  float* y;

  SKYTAPE_PORTABLE void operator()(Element i) const { y[i.row * row_stride + i.column] = x[i]; }
};
SKYTAPE_KERNEL(ForEach<CopyStridedRows>);

struct SelectChannels {
  const float* x;
  Index channel_count, first, count;
  float* y;

  SKYTAPE_PORTABLE void operator()(Index i) const {
    for (Index k = 0; k < count; ++k) y[i * count + k] = x[i * channel_count + first + k];
  }
};
SKYTAPE_KERNEL(ForEach<SelectChannels>);

// The adjoint of selecting one channel.
struct ScatterChannel {
  const float* y;
  Index channel_count, channel;
  float* x;

  SKYTAPE_PORTABLE void operator()(Index i) const {
    for (Index k = 0; k < channel_count; ++k) x[i * channel_count + k] = k == channel ? y[i] : 0;
  }
};
SKYTAPE_KERNEL(ForEach<ScatterChannel>);

}  // namespace skytape
