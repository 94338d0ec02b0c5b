#pragma once

#include "autograd/launch.h"

namespace skytape {

// The device-resident scalars of one conjugate-gradient system.
struct SolverState {
  float residual;   // rᵀr
  float threshold;  // the system has converged, and is not updated, once rᵀr <= threshold
  float beta;       // the weight of the previous direction in the next
  std::int32_t iteration_count;

  SKYTAPE_PORTABLE bool is_active() const { return residual > threshold; }
};

struct InitialiseSolver {
  const float* residual;
  float squared_tolerance;
  SolverState* states;

  SKYTAPE_PORTABLE void operator()(Index i) const {
    states[i] = {residual[i], squared_tolerance * residual[i], 0, 0};
  }
};
SKYTAPE_KERNEL(ForEach<InitialiseSolver>);

// The extent is [systems, unknowns].
struct UpdateSolution {
  const SolverState* states;
  const float* curvatures;  // pᵀAp
  const float* direction;
  const float* matvec;
  float* x;
  float* residual;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    const SolverState state = states[i.row];
    const float curvature = curvatures[i.row];
    const float alpha = (state.is_active() & (curvature > 0)) ? state.residual / curvature : 0;
    x[i] += alpha * direction[i];
    residual[i] -= alpha * matvec[i];
  }
};
SKYTAPE_KERNEL(ForEach<UpdateSolution>);

struct AdvanceSolver {
  const float* next_residual;
  SolverState* states;

  SKYTAPE_PORTABLE void operator()(Index i) const {
    SolverState& state = states[i];
    const bool is_active = state.is_active();
    state.beta = is_active ? next_residual[i] / state.residual : 0;
    state.iteration_count += is_active ? 1 : 0;
    state.residual = next_residual[i];
  }
};
SKYTAPE_KERNEL(ForEach<AdvanceSolver>);

// The extent is [systems, unknowns].
struct UpdateDirection {
  const SolverState* states;
  const float* residual;
  float* direction;

  SKYTAPE_PORTABLE void operator()(Element i) const {
    direction[i] = residual[i] + states[i.row].beta * direction[i];
  }
};
SKYTAPE_KERNEL(ForEach<UpdateDirection>);

}  // namespace skytape
