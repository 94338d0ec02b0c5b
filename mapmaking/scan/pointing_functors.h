#pragma once

// Functors that fit I, Q and U in each pixel, and read them at the observations.

#include "mapmaking/scan/scan_columns.h"

namespace skytape {

// The rows of the pointing matrix, and the observations' weights.
struct StokesWeights {
  const float* weight;
  const float* q_weight;
  const float* u_weight;

  // An observation's terms of a StokesMatrix, then w x (1, q_weight, u_weight) for each x.
  template <class... Values>
  SKYTAPE_PORTABLE auto get_normal_terms(Index i, double w, Values... x) const {
    const double q = q_weight[i];
    const double u = u_weight[i];
    Sums<6 + 3 * sizeof...(x)> terms{{w, w * q, w * u, w * q * q, w * q * u, w * u * u}};
    [[maybe_unused]] double* next = terms.values + 6;
    ((next[0] = w * x, next[1] = w * q * x, next[2] = w * u * x, next += 3), ...);
    return terms;
  }
};

struct ComputeStokesSolvers {
  StokesWeights pointing;
  StokesSolver<float>* solvers;

  SKYTAPE_PORTABLE Sums<6> operator()(Index /*pixel*/, Index i) const {
    return pointing.get_normal_terms(i, pointing.weight[i]);
  }
  SKYTAPE_PORTABLE void finish(Index p, Sums<6> sums) const {
    solvers[p] = StokesMatrix::from_sums(sums).make_solver<float>();
  }
};
SKYTAPE_KERNEL(ReduceSegments<ComputeStokesSolvers>);

// The sort's fit, which is entirely in float64.
struct FitInputSky {
  StokesWeights pointing;
  const double* signal;
  double* mean;
  Polarisation* polarisation;

  SKYTAPE_PORTABLE Sums<9> operator()(Index /*pixel*/, Index i) const {
    return pointing.get_normal_terms(i, pointing.weight[i], signal[i]);
  }
  SKYTAPE_PORTABLE void finish(Index p, Sums<9> sums) const {
    const auto sky = StokesMatrix::from_sums(sums).make_solver<double>().solve(
        StokesVector<double>{sums[6], sums[7], sums[8]});
    mean[p] = sky.i;
    polarisation[p] = {sky.q, sky.u};
  }
};
SKYTAPE_KERNEL(ReduceSegments<FitInputSky>);

struct SubtractInputPolarisation {
  StokesWeights pointing;
  const Polarisation* polarisation;
  double* signal;

  SKYTAPE_PORTABLE int operator()(Index p, Index i) const {
    signal[i] -=
        pointing.q_weight[i] * polarisation[p].q + pointing.u_weight[i] * polarisation[p].u;
    return 0;
  }
  SKYTAPE_PORTABLE void finish(Index /*pixel*/, int /*sum*/) const {}
};
SKYTAPE_KERNEL(ReduceSegments<SubtractInputPolarisation>);

// Sums the differences from a pixel's first value, so a constant gives exactly that value as I.
struct BinStokes {
  Segments pixels;
  StokesWeights pointing;
  const StokesSolver<float>* solvers;
  const float* signal;
  float* sky;  // [pixel, 3]

  SKYTAPE_PORTABLE Sums<3> operator()(Index p, Index i) const {
    const double term =
        pointing.weight[i] * (static_cast<double>(signal[i]) - signal[pixels.get_begin(p)]);
    return {{term, term * pointing.q_weight[i], term * pointing.u_weight[i]}};
  }
  SKYTAPE_PORTABLE void finish(Index p, Sums<3> sums) const {
    const auto fit = solvers[p].solve(StokesVector<double>{sums[0], sums[1], sums[2]});
    sky[3 * p] = static_cast<float>(fit.i + signal[pixels.get_begin(p)]);
    sky[3 * p + 1] = static_cast<float>(fit.q);
    sky[3 * p + 2] = static_cast<float>(fit.u);
  }
};
SKYTAPE_KERNEL(ReduceSegments<BinStokes>);

struct AddStokesSky {
  StokesWeights pointing;
  float factor;
  const float* sky;  // [pixel, 3]
  float* signal;

  SKYTAPE_PORTABLE int operator()(Index p, Index i) const {
    signal[i] =
        signal[i] + factor * sky[3 * p] +
        factor * (pointing.q_weight[i] * sky[3 * p + 1] + pointing.u_weight[i] * sky[3 * p + 2]);
    return 0;
  }
  SKYTAPE_PORTABLE void finish(Index /*pixel*/, int /*sum*/) const {}
};
SKYTAPE_KERNEL(ReduceSegments<AddStokesSky>);

}  // namespace skytape
