#include "mapmaking/tod/detector_pointing.h"

#include <array>

#include "base/wide_vectors.h"
#include "sky/frames.h"

namespace skytape {
namespace {

// The C library's trigonometric functions do not vectorise, and would take most of the time.

// Σ coefficients[k] x^k, as two interleaved Horner chains, which halves the latency.
template <std::size_t Count>
double evaluate_series(const std::array<double, Count>& coefficients, double x) {
  static_assert(Count % 2 == 0);
  double even = coefficients[Count - 2];
  double odd = coefficients[Count - 1];
#pragma GCC unroll 16
  for (std::size_t k = Count - 2; k > 0; k -= 2) {
    even = even * (x * x) + coefficients[k - 2];
    odd = odd * (x * x) + coefficients[k - 1];
  }
  return even + x * odd;
}

// The Taylor series of atan(t) / t in t², which reaches float64 precision for |t| ≤ tan(π/8).
constexpr auto kArctangentSeries = [] {
  std::array<double, 20> series{};
  for (int k = 0; double& term : series) {
    term = (k % 2 == 0 ? 1.0 : -1.0) / (2 * k + 1);
    ++k;
  }
  return series;
}();

// The Taylor series in t² of cos(t) from power 0, or of sin(t) / t from power 1. The error is below
// 10⁻¹² for |t| ≤ π.
constexpr auto make_sinusoid_series(int power) {
  std::array<double, 12> series{1};
  for (std::size_t k = 1; k < series.size(); ++k, power += 2) {
    series[k] = -series[k - 1] / ((power + 1) * (power + 2));
  }
  return series;
}
constexpr auto kCosineSeries = make_sinusoid_series(0);
constexpr auto kSineSeries = make_sinusoid_series(1);

double compute_longitude(double x, double y) {
  const bool is_steep = std::abs(y) > std::abs(x);
  const double low = is_steep ? std::abs(x) : std::abs(y);
  const double high = is_steep ? std::abs(y) : std::abs(x);
  const bool is_shifted = low > (std::numbers::sqrt2 - 1) * high;
  const double t = (is_shifted ? low - high : low) / (is_shifted ? low + high : high);
  double angle = t * evaluate_series(kArctangentSeries, t * t) + (is_shifted ? kTurn / 8 : 0);
  angle = is_steep ? kTurn / 4 - angle : angle;
  angle = x < 0 ? kTurn / 2 - angle : angle;
  return y < 0 ? kTurn - angle : angle;
}

// For the attitude Rz(φ) Ry(θ) Rz(ψ), a = w + iz is cos(θ/2) e^{i(φ+ψ)/2}, and b = y − ix is
// sin(θ/2) e^{i(φ−ψ)/2}. So ab has the phase φ, and ab* has the phase ψ.
SKYTAPE_WIDE_VECTORS void project_attitudes(std::span<const Quaternion> boresight, Quaternion frame,
                                            Quaternion offset, double efficiency,
                                            DetectorPointing& pointing) {
  double* x = pointing.x.data();
  double* y = pointing.y.data();
  double* z = pointing.z.data();
  double* longitude = pointing.longitude.data();
  double* q_weight = pointing.q_weight.data();
  double* u_weight = pointing.u_weight.data();
#pragma omp simd
  for (std::size_t i = 0; i < boresight.size(); ++i) {
    const Quaternion q = frame * boresight[i] * offset;
    const double a_norm = q.w * q.w + q.z * q.z;
    const double b_norm = q.x * q.x + q.y * q.y;
    const double inverse_norm = 1 / (a_norm + b_norm);
    x[i] = 2 * (q.w * q.y + q.z * q.x) * inverse_norm;
    y[i] = 2 * (q.z * q.y - q.w * q.x) * inverse_norm;
    z[i] = 1 - 2 * b_norm * inverse_norm;
    const double cosine = q.w * q.y - q.z * q.x;
    const double sine = q.z * q.y + q.w * q.x;
    const double scale = efficiency / (a_norm * b_norm);
    q_weight[i] = (cosine * cosine - sine * sine) * scale;
    u_weight[i] = 2 * cosine * sine * scale;
  }
#pragma omp simd
  for (std::size_t i = 0; i < boresight.size(); ++i) longitude[i] = compute_longitude(x[i], y[i]);
}

// A half-wave plate at the angle h adds 2h to ψ.
SKYTAPE_WIDE_VECTORS void modulate_weights(std::span<const double> hwp_angle, double* q_weight,
                                           double* u_weight) {
  constexpr double kRoundingConstant = 0x1.8p52;  // adding it rounds to an integer
#pragma omp simd
  for (std::size_t i = 0; i < hwp_angle.size(); ++i) {
    const double turns = hwp_angle[i] * (4 / kTurn);
    const double t = kTurn * (turns - ((turns + kRoundingConstant) - kRoundingConstant));
    const double cosine = evaluate_series(kCosineSeries, t * t);
    const double sine = t * evaluate_series(kSineSeries, t * t);
    const double q = q_weight[i];
    q_weight[i] = q * cosine - u_weight[i] * sine;
    u_weight[i] = q * sine + u_weight[i] * cosine;
  }
}

}  // namespace

void DetectorPointing::compute(const SampleBlock& block, const TodDetector& detector,
                               const Quaternion& frame) {
  for (auto* column : {&x, &y, &z, &longitude, &q_weight, &u_weight}) {
    column->resize(block.boresight.size());
  }
  project_attitudes(block.boresight, frame, detector.offset, detector.efficiency, *this);
  modulate_weights(block.hwp_angle, q_weight.data(), u_weight.data());
}

Quaternion make_frame_quaternion(const std::string& from, const std::string& to) {
  if (from == to) return {};
  const auto m = make_frame_rotation(from, to);
  // No two frames are half a turn apart, so w is not small.
  const double w = std::sqrt(1 + m.entry[0][0] + m.entry[1][1] + m.entry[2][2]) / 2;
  return {(m.entry[2][1] - m.entry[1][2]) / (4 * w), (m.entry[0][2] - m.entry[2][0]) / (4 * w),
          (m.entry[1][0] - m.entry[0][1]) / (4 * w), w};
}

}  // namespace skytape
