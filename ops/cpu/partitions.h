#pragma once

// CPU kernels split their work into one partition per thread. The partitions' ranges and summation
// order depend only on the thread count, which makes results reproducible.

#include <omp.h>

#include <algorithm>

#include "autograd/array.h"

namespace skytape {

struct Partition {
  Index index;
  Index count;

  Index get_begin(Index size) const { return size * index / count; }
  Index get_end(Index size) const { return size * (index + 1) / count; }
};

inline Index choose_partition_count(Index task_count) {
  return std::clamp<Index>(task_count, 1, omp_get_max_threads());
}

template <class Body>
void run_partitions(Index count, const Body& body) {
#pragma omp parallel for schedule(static) if (count > 1)
  for (Index index = 0; index < count; ++index) body(Partition{index, count});
}

// A private, vector-aligned buffer for each partition.
class PartitionBuffers {
 public:
  PartitionBuffers(Context& context, Index partition_count, Index size)
      : partition_count_(partition_count),
        size_(round_up(size, 16)),
        storage_(context, partition_count_ * size_) {}

  float* get_buffer(Partition partition) const { return storage_.data() + partition.index * size_; }

  float* clear_buffer(Partition partition) const {
    std::fill_n(get_buffer(partition), size_, 0.0F);
    return get_buffer(partition);
  }

  // Adds the buffers to `total` in order, starting at `first_partition`.
  void add_to(float* total, Index size, Index first_partition = 0) const {
    run_partitions(choose_partition_count(size / 16384), [&](Partition partition) {
      const Index first = partition.get_begin(size);
      const Index last = partition.get_end(size);
      for (Index other = first_partition; other < partition_count_; ++other) {
        const float* buffer = get_buffer({other, partition_count_});
        for (Index i = first; i < last; ++i) total[i] += buffer[i];
      }
    });
  }

  // Adds every buffer into the first, and returns that.
  float* sum_buffers() const {
    add_to(storage_.data(), size_, 1);
    return storage_.data();
  }

 private:
  Index partition_count_;
  Index size_;
  Array<float> storage_;
};

}  // namespace skytape
