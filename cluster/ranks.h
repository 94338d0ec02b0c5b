#pragma once

#include <span>
#include <variant>
#include <vector>

#include "cluster/message_buffer.h"

namespace skytape {

// Collective communication. Every rank makes the same calls in the same order, from one thread at
// a time. A call throws if another rank has failed.
class Transport {
 public:
  using Operands = std::variant<std::span<float>, std::span<double>>;
  using Bytes = std::span<const std::byte>;

  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  virtual void all_reduce_sum(Operands values) = 0;

  // Sends outgoing[r] to rank r, and returns the message received from each rank.
  virtual std::vector<MessageBuffer> exchange(const std::vector<Bytes>& outgoing) = 0;
};

// The processes that run a job. The default is a single process, which sends and copies nothing.
class Ranks {
 public:
  Ranks() = default;
  Ranks(Transport& transport, Index rank, Index size)
      : transport_(&transport), rank_(rank), size_(size) {}

  Index rank() const { return rank_; }
  Index size() const { return size_; }
  bool is_root() const { return rank_ == 0; }

  // This rank's partition of `count` items, which may be empty.
  struct IndexRange {
    Index first, size;
  };
  IndexRange get_local_range(Index count) const {
    const Index first = ceil_div(count * rank_, size_);
    return {first, ceil_div(count * (rank_ + 1), size_) - first};
  }

  void all_reduce_sum(Transport::Operands values) const;
  double all_reduce_sum(double value) const;
  Index all_reduce_sum(Index count) const;

  // Each returns one message per rank, in rank order; `gather` returns none except on the root.
  std::vector<MessageBuffer> exchange(std::vector<MessageBuffer> outgoing) const;
  std::vector<MessageBuffer> all_gather(MessageBuffer local) const;
  std::vector<MessageBuffer> gather(MessageBuffer local) const;

  // Copies the root rank's arrays to every rank.
  template <class... Arrays>
  void broadcast(Arrays&... arrays) const {
    if (size_ > 1) {
      all_gather(is_root() ? MessageBuffer::from_arrays(arrays...) : MessageBuffer())[0].unpack(
          arrays...);
    }
  }

 private:
  std::vector<MessageBuffer> send_receive(std::vector<Transport::Bytes> outgoing,
                                          MessageBuffer local) const;

  Transport* transport_ = nullptr;
  Index rank_ = 0;
  Index size_ = 1;
};

}  // namespace skytape
