#include "massmap/linear/wiener.h"

#include "massmap/linear/wiener_functors.h"
#include "ops/elementwise.h"

namespace skytape {

// S = (1 / P + w̄)^(-1/2) would whiten the problem if every pixel had the weight w̄.
Wiener::Wiener(const ShearField& field, const ModePower& power)
    : Wiener(field, compute_square_root(power.transform(PosteriorVariance{
                        field.device_mean_weights().data(), field.survey_count(), false}))) {}

Wiener::Wiener(const ShearField& field, const Tensor& whitening)
    : field_(field),
      excess_weight_(subtract_item_means(field.weight())),
      to_kappa_(field.shear().replace_response(whitening)),
      to_shear_(field.shear().scale_response(whitening)) {}

// With κ = Su and B = AS, and since AᵀA = 1, the equations are u + Bᵀ(Σ⁻¹ - w̄)Bu = BᵀΣ⁻¹γ:
// preconditioned at no further transform.
Solution Wiener::operator()(const Tensor& gamma, SolverOptions options) const {
  options.system_count = gamma.shape()[0];
  Solution solution = solve_conjugate_gradients(
      [&](const Tensor& u) {
        return u + to_shear_.project_to_modes(
                       multiply_planes(excess_weight_, to_shear_.apply_to_modes(u)));
      },
      to_shear_.project_to_modes(multiply_planes(field_.weight(), gamma)), options);
  solution.x = to_kappa_.apply_to_modes(solution.x);
  return solution;
}

GaussianSkySampler::GaussianSkySampler(const ShearField& field, const ModePower& power)
    : field_(field),
      colouring_filter_(field.shear().replace_response(compute_square_root(power.quadrants()))) {}

// The weights clear the masked pixels: Σ^(1/2) (Σ^(-1/2) Aκ + unit noise).
GaussianSkySampler::Sample GaussianSkySampler::operator()(const RandomStreams& randoms) const {
  Context& context = field_.context();
  const Shape shape{std::ssize(randoms), field_.height(), field_.width()};
  const Tensor kappa =
      colouring_filter_(draw_white_noise(context, shape, make_substreams(randoms, 0)));
  const Tensor whitened =
      multiply_planes(compute_square_root(field_.weight()), field_.shear()(kappa));
  const Tensor noise = draw_white_noise(context, whitened.shape(), make_substreams(randoms, 1));
  return {kappa, multiply_planes(field_.pad_to_grid(field_.sigma()), whitened + noise)};
}

}  // namespace skytape
