#pragma once

// The weighted least-squares fit of i + q_weight · q + u_weight · u to the samples of one pixel.

#include <cmath>
#include <numbers>

#include "ops/reductions.h"

namespace skytape {

template <class T>
struct StokesVector {
  T i, q, u;

  SKYTAPE_PORTABLE T project(T q_weight, T u_weight) const {
    return i + q_weight * q + u_weight * u;
  }
};

// The inverse Cholesky factor L⁻¹ of a pixel's normal matrix. In float32, its rounding error grows
// only as the square root of the condition number.
template <class T>
struct StokesSolver {
  T ii, qi, qq, ui, uq, uu;

  // If false, `solve` gives the weighted mean as i, and zero as q and u.
  SKYTAPE_PORTABLE bool is_solvable() const { return uu > 0; }

  // `sums` is Σ w x (1, q_weight, u_weight).
  template <class U>
  SKYTAPE_PORTABLE StokesVector<U> solve(StokesVector<U> sums) const {
    const U a = ii * sums.i;
    const U b = qi * sums.i + qq * sums.q;
    const U c = ui * sums.i + uq * sums.q + uu * sums.u;
    return {ii * a + qi * b + ui * c, qq * b + uq * c, uu * c};
  }
};

inline constexpr double kMinReciprocalCondition = 1e-3;

// A pixel's normal matrix, Σ w p pᵀ with p = (1, q_weight, u_weight).
struct StokesMatrix {
  double ii, iq, iu, qq, qu, uu;

  // From the first six of `sums`.
  template <int kCount>
  SKYTAPE_PORTABLE static StokesMatrix from_sums(const Sums<kCount>& sums) {
    return {sums[0], sums[1], sums[2], sums[3], sums[4], sums[5]};
  }

  // The smallest eigenvalue over the largest, from the roots of the characteristic cubic.
  SKYTAPE_PORTABLE double compute_reciprocal_condition() const {
    if (ii <= 0) return 0;
    const double mean = (ii + qq + uu) / 3;
    const double a = ii - mean;
    const double b = qq - mean;
    const double c = uu - mean;
    const double spread =
        std::sqrt((a * a + b * b + c * c + 2 * (iq * iq + iu * iu + qu * qu)) / 6);
    if (spread == 0) return 1;
    const double determinant =
        a * (b * c - qu * qu) - iq * (iq * c - qu * iu) + iu * (iq * qu - b * iu);
    const double cosine = determinant / (2 * spread * spread * spread);
    const double angle = std::acos(std::fmax(-1.0, std::fmin(1.0, cosine))) / 3;
    const double smallest = mean + 2 * spread * std::cos(angle + 2 * std::numbers::pi / 3);
    return std::fmax(0.0, smallest / (mean + 2 * spread * std::cos(angle)));
  }

  template <class T>
  SKYTAPE_PORTABLE StokesSolver<T> make_solver() const {
    if (ii <= 0) return {};
    const auto round = [](double value) { return static_cast<T>(value); };
    const double inverse_i = 1 / std::sqrt(ii);
    if (compute_reciprocal_condition() < kMinReciprocalCondition) return {round(inverse_i)};
    const double mean_q = iq / ii;
    const double mean_u = iu / ii;
    const double variance_q = qq - mean_q * iq;
    const double slope = (qu - mean_q * iu) / variance_q;
    const double inverse_q = 1 / std::sqrt(variance_q);
    const double inverse_u = 1 / std::sqrt(uu - mean_u * iu - slope * slope * variance_q);
    return {round(inverse_i),          round(-mean_q * inverse_q),
            round(inverse_q),          round((slope * mean_q - mean_u) * inverse_u),
            round(-slope * inverse_u), round(inverse_u)};
  }
};

}  // namespace skytape
