#include "ops/solvers/conjugate_gradients.h"

#include "ops/elementwise.h"
#include "ops/elementwise_functors.h"
#include "ops/solvers/solver_functors.h"

namespace skytape {

Solution solve_conjugate_gradients(const std::function<Tensor(const Tensor&)>& matrix,
                                   const Tensor& rhs, const SolverOptions& options,
                                   const Progress& progress) {
  Context& context = rhs.context();
  const Extent extent(options.system_count, rhs.size() / options.system_count);
  const Tensor x = Tensor::zeros(context, rhs.shape());
  const Tensor residual = 1 * rhs;
  const auto precondition = [&] {
    return options.preconditioner ? options.preconditioner(residual) : residual;
  };
  const Tensor direction = 1 * precondition();
  const Array<SolverState> states(context, extent.rows);
  const Array<float> products(context, extent.rows);
  const auto compute_products = [&](const Tensor& a, const Tensor& b) {
    sum_rows(context, extent, DotTerm{a.data(), b.data()}, 1, products.data());
    return products.data();
  };

  Step iterate(context, [&] {
    const Tensor matvec = matrix(direction);
    for_each(context, extent,
             UpdateSolution{states.data(), compute_products(direction, matvec), direction.data(),
                            matvec.data(), x.data(), residual.data()});
    const Tensor preconditioned = precondition();
    for_each(context, extent.rows,
             AdvanceSolver{compute_products(residual, preconditioned), states.data()});
    for_each(context, extent,
             UpdateDirection{states.data(), preconditioned.data(), direction.data()});
  });

  for_each(context, extent.rows,
           InitialiseSolver{compute_products(residual, direction),
                            static_cast<float>(square(options.tolerance)), states.data()});
  // Reading the states synchronises with a GPU. Iterations after convergence change nothing.
  const Index check_interval = context.is_cpu() ? 1 : 16;
  for (Index iteration = 0;;) {
    for (const Index end = std::min(iteration + check_interval, options.max_iterations);
         iteration < end; ++iteration) {
      iterate();
    }
    const std::vector<SolverState> host_states = states.read();
    const bool is_finished = iteration == options.max_iterations ||
                             std::ranges::none_of(host_states, &SolverState::is_active);
    progress("solving", is_finished ? options.max_iterations : iteration, options.max_iterations);
    if (!is_finished) continue;
    return {
        x, std::ranges::max(host_states, {}, &SolverState::iteration_count).iteration_count,
        std::ranges::all_of(host_states, [](SolverState s) { return s.residual <= s.threshold; })};
  }
}

}  // namespace skytape
