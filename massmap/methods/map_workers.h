#pragma once

#include "cluster/distributed_loop.h"
#include "massmap/methods/reconstructor.h"

namespace skytape {

// Runs a loop whose jobs are maps. With many small maps, each CPU thread has its own Reconstructor,
// which is faster than parallelising within a map. `make_work` runs once per Reconstructor.
void for_each_map(Reconstructor& reconstructor, DistributedLoop& loop,
                  const std::function<DistributedLoop::Work(Reconstructor&)>& make_work,
                  const DistributedLoop::Commit& commit, const Progress& progress);

}  // namespace skytape
