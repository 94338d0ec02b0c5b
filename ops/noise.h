#pragma once

#include <vector>

#include "autograd/tensor.h"
#include "ops/noise_functors.h"

namespace skytape {

// One generator for each item of a batch, so that an item's draws do not depend on the batch.
using RandomStreams = std::vector<Random>;

// The streams with indices in [first, first + count).
inline RandomStreams make_streams(Random random, Index first, Index count) {
  RandomStreams streams;
  for (Index i = 0; i < count; ++i) streams.push_back(random.make_stream(first + i));
  return streams;
}

inline RandomStreams make_substreams(RandomStreams streams, Index stream_id) {
  for (Random& random : streams) random = random.make_stream(stream_id);
  return streams;
}

// Independent standard normal values. Each generator fills an equal slice of the tensor.
inline Tensor draw_white_noise(Context& context, const Shape& shape, const RandomStreams& streams) {
  const Array generators(context, streams);
  Tensor noise(context, shape);
  for_each(context, {generators.size(), noise.size() / generators.size()},
           DrawNormal{generators.data(), noise.data()});
  return noise;
}

inline Tensor draw_white_noise(Context& context, const Shape& shape, Random random) {
  return draw_white_noise(context, shape, RandomStreams{random});
}

}  // namespace skytape
