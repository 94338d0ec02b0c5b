#include "massmap/methods/map_workers.h"

#include <omp.h>

namespace skytape {

void for_each_map(Reconstructor& reconstructor, DistributedLoop& loop,
                  const std::function<DistributedLoop::Work(Reconstructor&)>& make_work,
                  const DistributedLoop::Commit& commit, const Progress& progress) {
  constexpr Index kMaxPixelCount = Index{1} << 20;  // of a grid that each thread may hold a copy of
  const ShearField& field = reconstructor.field();
  const auto local_scope = field.context().make_local_scope();
  const Index thread_count = omp_get_max_threads();
  const DistributedLoop::Work work = make_work(reconstructor);
  if (!field.context().is_cpu() || field.pixel_count() > kMaxPixelCount ||
      loop.get_remaining_per_rank() < 2 * thread_count) {
    loop.run(work, commit, progress);
    return;
  }

  struct Worker {
    Context context;
    std::optional<Reconstructor> reconstructor;
    DistributedLoop::Work work;
  };
  std::vector<Worker> workers(thread_count);
  const auto run_on_worker = [&](Index first, Index count) {
    if (omp_get_thread_num() == 0) return work(first, count);
    Worker& worker = workers[omp_get_thread_num()];
    if (!worker.work) {
      worker.work = make_work(
          worker.reconstructor.emplace(worker.context, field.survey(), reconstructor.options()));
    }
    return worker.work(first, count);
  };
  loop.run_on_threads(run_on_worker, commit, progress);
}

}  // namespace skytape
