#pragma once

// Runs an element-wise functor on the GPU.

#include "autograd/launch.h"
#include "ops/cuda/kernel.cuh"

namespace skytape {
namespace gpu {

// The division is compiled away for a functor that takes only the flat index.
template <class Functor>
__global__ void __launch_bounds__(kBlockThreads) for_each_kernel(Extent extent, Functor functor) {
  const Index i = Index{block_index()} * kBlockThreads + thread_index();
  if (i < extent.rows * extent.columns) functor(Element{i / extent.columns, i % extent.columns, i});
}

template <class Functor>
void run_elements(Context& context, Extent extent, const Functor& functor) {
  run_kernel(context, for_each_kernel<Functor>,
             {ceil_div(extent.rows * extent.columns, kBlockThreads)}, extent, functor);
}

}  // namespace gpu

template <class Functor>
void ForEach<Functor>::on_cuda(Context& context) const {
  gpu::run_elements(context, extent, functor);
}

}  // namespace skytape
