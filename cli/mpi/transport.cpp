#include <mpi.h>
#include <omp.h>
#include <sched.h>

#include <array>
#include <limits>
#include <optional>

#include "cli/launcher.h"

// MPI's default error handler aborts all ranks, so its calls need no checks.

namespace skytape {
namespace {

// MPI counts are of type int, so long arrays are sent in chunks.
template <class T, class Send>
void for_each_chunk(std::span<T> values, const Send& send) {
  constexpr std::size_t kChunkSize = 1U << 27U;
  for (std::size_t first = 0; first < values.size(); first += kChunkSize) {
    send(&values[first], static_cast<int>(std::min(kChunkSize, values.size() - first)));
  }
}

// Divides the union of a node's affinity masks among its ranks. All ranks get the same thread
// count, because it affects the rounding of replicated computations.
Index choose_thread_count(MPI_Comm node) {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof(cores), &cores);
  MPI_Allreduce(MPI_IN_PLACE, &cores, sizeof(cores), MPI_BYTE, MPI_BOR, node);
  int rank_count = 0;
  MPI_Comm_size(node, &rank_count);
  int thread_count = omp_get_max_threads();
  if (std::getenv("OMP_NUM_THREADS") == nullptr) {
    thread_count = std::clamp(CPU_COUNT(&cores) / rank_count, 1, thread_count);
  }
  MPI_Allreduce(MPI_IN_PLACE, &thread_count, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
  return thread_count;
}

// Operation codes for `synchronise`. The code of a reduction is its element count.
constexpr Index kExchange = -1, kTransfer = -2, kFinalise = -3;

// Owns MPI from MPI_Init to MPI_Finalize. Every collective starts with `synchronise`, which a
// failed rank joins from `reduce_outcome`, so a failure cannot deadlock the other ranks.
class MpiTransport final : public MpiSession {
 public:
  MpiTransport();
  ~MpiTransport() override;

  const ProcessTopology& get_topology() const override { return topology_; }

  void all_reduce_sum(Operands values) override;
  std::vector<MessageBuffer> exchange(const std::vector<Bytes>& outgoing) override;

  ExitStatus reduce_outcome(const ExitStatus& local) override;

 private:
  void synchronise(Index operation, int status = 0);

  ProcessTopology topology_;
  struct Failure {
    Index rank;
    int status;
  };
  std::optional<Failure> failure_;
};

MpiTransport::MpiTransport() {
  int thread_level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &thread_level);
  if (thread_level < MPI_THREAD_SERIALIZED) {
    std::fputs("this MPI lacks MPI_THREAD_SERIALIZED, which Skytape needs\n", stderr);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &node);
  int local_rank = 0;
  MPI_Comm_rank(node, &local_rank);
  topology_ = {{*this, rank, size}, local_rank, choose_thread_count(node)};
  MPI_Comm_free(&node);
}

MpiTransport::~MpiTransport() {
  MPI_Barrier(MPI_COMM_WORLD);  // a rank that ends with an error makes mpirun kill the others
  MPI_Finalize();
}

void MpiTransport::synchronise(Index operation, int status) {
  constexpr Index kNoFailure = std::numeric_limits<Index>::max();
  constexpr Index kStatusCount = 256;
  if (failure_) throw RemoteRankError();
  std::array minima{status == 0 ? kNoFailure : topology_.ranks.rank() * kStatusCount + status,
                    operation, -operation};
  MPI_Allreduce(MPI_IN_PLACE, minima.data(), minima.size(), MPI_INT64_T, MPI_MIN, MPI_COMM_WORLD);
  if (minima[0] != kNoFailure) {
    failure_ = {minima[0] / kStatusCount, static_cast<int>(minima[0] % kStatusCount)};
  } else if (minima[1] != -minima[2]) {
    failure_ = {-1, 1};
  }
  if (failure_ && operation != kFinalise) throw RemoteRankError();
}

ExitStatus MpiTransport::reduce_outcome(const ExitStatus& local) {
  if (!failure_) synchronise(kFinalise, local.status);
  if (!failure_ || failure_->rank == topology_.ranks.rank()) return local;
  const bool should_report = failure_->rank < 0 && topology_.ranks.is_root();
  return {failure_->status,
          should_report
              ? "mismatched MPI collectives; use one build and processor type on all ranks"
              : ""};
}

void MpiTransport::all_reduce_sum(Operands values) {
  std::visit(
      [&]<class T>(std::span<T> operands) {
        synchronise(std::ssize(operands));
        for_each_chunk(operands, [](T* first, int count) {
          MPI_Allreduce(MPI_IN_PLACE, first, count,
                        std::is_same_v<T, float> ? MPI_FLOAT : MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        });
      },
      values);
}

std::vector<MessageBuffer> MpiTransport::exchange(const std::vector<Bytes>& outgoing) {
  const auto size = static_cast<int>(outgoing.size());
  std::vector<Index> bytes(size);
  std::ranges::transform(outgoing, bytes.begin(), &Bytes::size);
  synchronise(kExchange);
  MPI_Alltoall(MPI_IN_PLACE, 1, MPI_INT64_T, bytes.data(), 1, MPI_INT64_T, MPI_COMM_WORLD);
  std::vector<MessageBuffer> received(size);
  for (int rank = 0; rank < size; ++rank) received[rank].bytes.resize(bytes[rank]);

  synchronise(kTransfer);  // a rank may just have run out of memory
  std::vector<MPI_Request> requests;
  for (int rank = 0; rank < size; ++rank) {
    for_each_chunk(std::span(received[rank].bytes), [&](std::byte* first, int count) {
      MPI_Irecv(first, count, MPI_BYTE, rank, 0, MPI_COMM_WORLD, &requests.emplace_back());
    });
    for_each_chunk(outgoing[rank], [&](const std::byte* first, int count) {
      MPI_Isend(first, count, MPI_BYTE, rank, 0, MPI_COMM_WORLD, &requests.emplace_back());
    });
  }
  MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
  return received;
}

}  // namespace

MpiSession* skytape_join_mpi() { return new MpiTransport; }

}  // namespace skytape
