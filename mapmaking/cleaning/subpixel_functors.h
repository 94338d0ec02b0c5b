#pragma once

// Functors that evaluate the local sky at an observation's offset from its pixel's centre.

#include "mapmaking/rings/phase.h"
#include "mapmaking/scan/local_sky.h"
#include "ops/reductions.h"
#include "ops/solvers/normal_equations.h"

namespace skytape {

struct ComputePointingInputs {
  const LocalSky* sky;
  const float* phase;
  float *cosine, *sine, *x, *y, *z;

  SKYTAPE_PORTABLE int operator()(Index p, Index i) const {
    const Vector3 centre = sky[p].get_centre();
    cosine[i] = std::cos(phase[i]);
    sine[i] = std::sin(phase[i]);
    x[i] = centre.x;
    y[i] = centre.y;
    z[i] = centre.z;
    return 0;
  }
  SKYTAPE_PORTABLE void finish(Index /*pixel*/, int /*sum*/) const {}
};
SKYTAPE_KERNEL(ReduceSegments<ComputePointingInputs>);

// A ring's line of sight is linear in 1, cos φ and sin φ. If the spin axis moves during the ring,
// it is also linear in those three times φ - π.
inline constexpr int kCircleTermCount = 3, kDriftTermCount = 6;
struct RingPointing {
  Vector3 circle[kCircleTermCount];
  Vector3 drift[kDriftTermCount];  // the drift model minus the circle model
};

// The weighted sums over each sector of each ring.
enum SectorSum : std::uint8_t {
  kSectorWeight,
  kSectorPhase,
  kSectorCosine,
  kSectorSine,
  kSectorX,  // of the pixels' centres, then y and z
  kSectorSumCount = kSectorX + 3
};
inline constexpr Index kSectorsPerRing = 16;

// Fits the pointing to the sectors' means. A ring with under four observed sectors gets zeros.
struct FitRingPointing {
  const double* sums;  // [SectorSum, ring, sector]
  Index ring_count;
  RingPointing* pointing;

  SKYTAPE_PORTABLE double get_sum(int kind, Index cell) const {
    return sums[kind * ring_count * kSectorsPerRing + cell];
  }

  SKYTAPE_PORTABLE void fit_component(Index ring, int component, int term_count,
                                      double* solution) const {
    double matrix[kDriftTermCount * kDriftTermCount] = {};
    double norms[kDriftTermCount] = {};
    for (Index cell = ring * kSectorsPerRing; cell < (ring + 1) * kSectorsPerRing; ++cell) {
      const double weight = get_sum(kSectorWeight, cell);
      if (weight == 0) continue;
      const double cosine = get_sum(kSectorCosine, cell) / weight;
      const double sine = get_sum(kSectorSine, cell) / weight;
      const double time = get_sum(kSectorPhase, cell) / weight - kTurn / 2;
      const double basis[] = {1, cosine, sine, time, time * cosine, time * sine};
      for (int a = 0; a < term_count; ++a) {
        for (int b = 0; b < term_count; ++b) {
          matrix[a * term_count + b] += weight * basis[a] * basis[b];
        }
        norms[a] += weight * square(basis[a]);
        solution[a] += basis[a] * get_sum(kSectorX + component, cell);
      }
    }
    solve_normal_equations(term_count, matrix, solution, norms);
  }

  SKYTAPE_PORTABLE void operator()(Index ring) const {
    Index covered_count = 0;
    for (Index k = 0; k < kSectorsPerRing; ++k) {
      covered_count += get_sum(kSectorWeight, ring * kSectorsPerRing + k) > 0 ? 1 : 0;
    }
    double circle[3][kDriftTermCount] = {};
    double drifting[3][kDriftTermCount] = {};
    for (int component = 0; component < 3 && covered_count > kCircleTermCount; ++component) {
      fit_component(ring, component, kCircleTermCount, circle[component]);
      fit_component(ring, component,
                    covered_count > 2 * kDriftTermCount ? kDriftTermCount : kCircleTermCount,
                    drifting[component]);
    }
    for (int a = 0; a < kDriftTermCount; ++a) {
      if (a < kCircleTermCount) {
        pointing[ring].circle[a] = {static_cast<float>(circle[0][a]),
                                    static_cast<float>(circle[1][a]),
                                    static_cast<float>(circle[2][a])};
      }
      pointing[ring].drift[a] = {static_cast<float>(drifting[0][a] - circle[0][a]),
                                 static_cast<float>(drifting[1][a] - circle[1][a]),
                                 static_cast<float>(drifting[2][a] - circle[2][a])};
    }
  }
};
SKYTAPE_KERNEL(ForEach<FitRingPointing>);

// Each term has its own fitted amplitude, which shrinks a noisy term.
inline constexpr int kSubpixelTermCount = 3;
struct EvaluateSubpixelTerms {
  const RingPointing* pointing;
  const LocalSky* local_sky;
  const std::int32_t* ring;
  const float* phase;
  float *slope_term, *curvature_term, *drift_term;

  SKYTAPE_PORTABLE int operator()(Index p, Index i) const {
    const RingPointing& model = pointing[ring[i]];
    const LocalSky& sky = local_sky[p];
    const float cosine = std::cos(phase[i]);
    const float sine = std::sin(phase[i]);
    const float time = phase[i] - static_cast<float>(kTurn / 2);
    const auto project = [=](const Vector3* terms, Vector3 axis) {
      return axis.dot(terms[0]) + cosine * axis.dot(terms[1]) + sine * axis.dot(terms[2]);
    };
    const auto project_drift = [&](Vector3 axis) {
      return project(model.drift, axis) + time * project(model.drift + kCircleTermCount, axis);
    };
    const float x = project(model.circle, sky.get_east());
    const float y = project(model.circle, sky.get_north());
    slope_term[i] = sky.slope_x * x + sky.slope_y * y;
    curvature_term[i] =
        sky.curvature_xx * x * x + sky.curvature_xy * x * y + sky.curvature_yy * y * y;
    drift_term[i] =
        sky.slope_x * project_drift(sky.get_east()) + sky.slope_y * project_drift(sky.get_north());
    return 0;
  }
  SKYTAPE_PORTABLE void finish(Index /*pixel*/, int /*sum*/) const {}
};
SKYTAPE_KERNEL(ReduceSegments<EvaluateSubpixelTerms>);

struct GetWeightFactors {
  const LocalSky* sky;
  const float* factors;  // of each contrast bin
  float* pixel_factors;
  SKYTAPE_PORTABLE void operator()(Index p) const {
    pixel_factors[p] = factors[sky[p].contrast_bin];
  }
};
SKYTAPE_KERNEL(ForEach<GetWeightFactors>);

}  // namespace skytape
