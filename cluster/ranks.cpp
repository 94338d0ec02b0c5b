#include "cluster/ranks.h"

namespace skytape {

void Ranks::all_reduce_sum(Transport::Operands values) const {
  if (size_ > 1) transport_->all_reduce_sum(values);
}

double Ranks::all_reduce_sum(double value) const {
  all_reduce_sum(std::span(&value, 1));
  return value;
}

Index Ranks::all_reduce_sum(Index count) const {
  return static_cast<Index>(all_reduce_sum(static_cast<double>(count)));
}

// A rank's message to itself is moved, not sent.
std::vector<MessageBuffer> Ranks::send_receive(std::vector<Transport::Bytes> outgoing,
                                               MessageBuffer local) const {
  outgoing[rank_] = {};
  std::vector<MessageBuffer> received =
      size_ > 1 ? transport_->exchange(outgoing) : std::vector<MessageBuffer>(1);
  received[rank_] = std::move(local);
  return received;
}

std::vector<MessageBuffer> Ranks::exchange(std::vector<MessageBuffer> outgoing) const {
  std::vector<Transport::Bytes> bytes(size_);
  for (Index rank = 0; rank < size_; ++rank) bytes[rank] = outgoing[rank].bytes;
  return send_receive(std::move(bytes), std::move(outgoing[rank_]));
}

std::vector<MessageBuffer> Ranks::all_gather(MessageBuffer local) const {
  std::vector<Transport::Bytes> bytes(size_, local.bytes);
  return send_receive(std::move(bytes), std::move(local));
}

std::vector<MessageBuffer> Ranks::gather(MessageBuffer local) const {
  std::vector<MessageBuffer> outgoing(size_);
  outgoing[0] = std::move(local);
  std::vector<MessageBuffer> received = exchange(std::move(outgoing));
  if (!is_root()) received.clear();
  return received;
}

}  // namespace skytape
