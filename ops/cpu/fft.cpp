// 2-D transforms as 1-D FFTW transforms over blocks of rows and then of columns. Each block is
// copied to a small aligned buffer, for which FFTW_ESTIMATE plans are as fast as FFTW_MEASURE.

#include <fftw3.h>

#include <complex>
#include <cstring>
#include <mutex>

#include "base/wide_vectors.h"
#include "ops/cpu/partitions.h"
#include "ops/fourier/fft_kernels.h"

namespace skytape {
namespace {

using Complex = std::complex<float>;

constexpr Index kBatchSize = 8;

// Only FFTW's execute calls are thread-safe.
std::mutex& get_planner_mutex() {
  static std::mutex mutex;
  return mutex;
}

struct PlanDeleter {
  void operator()(fftwf_plan plan) const {
    const std::scoped_lock lock(get_planner_mutex());
    fftwf_destroy_plan(plan);
  }
};

// kBatchSize complex transforms of equal length, from one half of a buffer to the other.
class BatchPlan {
 public:
  BatchPlan(Index length, int sign, float* buffer) : length_(length) {
    const int n = static_cast<int>(length);
    const int distance = static_cast<int>(get_stride());
    const std::scoped_lock lock(get_planner_mutex());
    plan_.reset(fftwf_plan_many_dft(1, &n, kBatchSize, as_fftw(get_input(buffer)), nullptr, 1,
                                    distance, as_fftw(get_output(buffer)), nullptr, 1, distance,
                                    sign, FFTW_ESTIMATE));
  }

  static Index get_stride(Index length) { return round_up(length, 16) + 8; }  // not a power of two
  static Index get_buffer_size(Index length) { return 4 * kBatchSize * get_stride(length); }

  Index get_stride() const { return get_stride(length_); }
  static Complex* get_input(float* buffer) { return reinterpret_cast<Complex*>(buffer); }
  Complex* get_output(float* buffer) const { return get_input(buffer) + kBatchSize * get_stride(); }
  void execute(float* buffer) const {
    fftwf_execute_dft(plan_.get(), as_fftw(get_input(buffer)), as_fftw(get_output(buffer)));
  }

 private:
  static fftwf_complex* as_fftw(Complex* z) { return reinterpret_cast<fftwf_complex*>(z); }

  Index length_;
  std::unique_ptr<fftwf_plan_s, PlanDeleter> plan_;
};

struct Plans {
  Plans(const Fft& fft, float* buffer)
      : rows{{{fft.width, FFTW_FORWARD, buffer}, {fft.width, FFTW_BACKWARD, buffer}}},
        columns{{{fft.height, FFTW_FORWARD, buffer}, {fft.height, FFTW_BACKWARD, buffer}}} {}

  std::array<BatchPlan, 2> rows, columns;
};

float* as_floats(Complex* z) { return reinterpret_cast<float*>(z); }

// Copies last[0], last[-1], ... as 8-byte words, which the compiler can vectorise.
inline void copy_reversed(const Complex* last, Index count, float* destination) {
#pragma omp simd
  for (Index k = 0; k < count; ++k) std::memcpy(destination + 2 * k, last - k, sizeof(Complex));
}

Index get_half_width(const Fft& fft) { return fft.width / 2 + 1; }
Complex* get_spectrum_row(const Fft& fft, Index row) {
  return reinterpret_cast<Complex*>(fft.spectra) + row * get_half_width(fft);
}

// Two real rows are packed into one complex transform, as its real and imaginary parts. A last odd
// row is paired with itself.
struct RowPair {
  RowPair(const Fft& fft, Index pair) {
    const Index pairs_per_image = ceil_div(fft.height, 2);
    const Index top = 2 * (pair % pairs_per_image);
    first = pair / pairs_per_image * fft.height + top;
    second = top + 1 < fft.height ? first + 1 : first;
  }
  Index first, second;
};

SKYTAPE_WIDE_VECTORS void transform_rows(const Fft& fft, const BatchPlan& plan, Index first_pair,
                                         Index pair_count, float* buffer) {
  const Index width = fft.width;
  for (Index i = 0; i < pair_count; ++i) {
    const RowPair pair(fft, first_pair + i);
    const float* a = fft.images + pair.first * width;
    const float* b = fft.images + pair.second * width;
    float* z = buffer + 2 * i * plan.get_stride();
#pragma omp simd
    for (Index x = 0; x < width; ++x) {
      z[2 * x] = a[x];
      z[2 * x + 1] = b[x];
    }
  }
  plan.execute(buffer);
  for (Index i = 0; i < pair_count; ++i) {
    const RowPair pair(fft, first_pair + i);
    Complex* z = plan.get_output(buffer) + i * plan.get_stride();
    z[width] = z[0];
    const float* positive = as_floats(z);
    float* negative = buffer;
    copy_reversed(z + width, get_half_width(fft), negative);
    float* a = as_floats(get_spectrum_row(fft, pair.first));
    float* b = as_floats(get_spectrum_row(fft, pair.second));
#pragma omp simd
    for (Index k = 0; k < width / 2 + 1; ++k) {
      const Index re = 2 * k;
      const Index im = 2 * k + 1;
      b[re] = (positive[im] + negative[im]) / 2;
      b[im] = (negative[re] - positive[re]) / 2;
      a[re] = (positive[re] + negative[re]) / 2;
      a[im] = (positive[im] - negative[im]) / 2;
    }
  }
}

SKYTAPE_WIDE_VECTORS void invert_rows(const Fft& fft, const BatchPlan& plan, Index first_pair,
                                      Index pair_count, float* buffer) {
  const Index width = fft.width;
  for (Index i = 0; i < pair_count; ++i) {
    const RowPair pair(fft, first_pair + i);
    Complex* z = BatchPlan::get_input(buffer) + i * plan.get_stride();
    const float* a = as_floats(get_spectrum_row(fft, pair.first));
    const float* b = as_floats(get_spectrum_row(fft, pair.second));
    float* positive = as_floats(z);
    float* negative = as_floats(plan.get_output(buffer));
#pragma omp simd
    for (Index k = 0; k < width / 2 + 1; ++k) {
      const Index re = 2 * k;
      const Index im = 2 * k + 1;
      positive[re] = a[re] - b[im];
      positive[im] = b[re] + a[im];
      negative[re] = a[re] + b[im];
      negative[im] = b[re] - a[im];
    }
    const Index mirrored_count = width - get_half_width(fft);
    copy_reversed(plan.get_output(buffer) + mirrored_count, mirrored_count,
                  as_floats(z + get_half_width(fft)));
  }
  plan.execute(buffer);
  for (Index i = 0; i < pair_count; ++i) {
    const RowPair pair(fft, first_pair + i);
    const float* z = as_floats(plan.get_output(buffer) + i * plan.get_stride());
    float* a = fft.images + pair.first * width;
    float* b = fft.images + pair.second * width;
#pragma omp simd
    for (Index x = 0; x < width; ++x) {
      b[x] = z[2 * x + 1];
      a[x] = z[2 * x];
    }
  }
}

void transform_columns(const Fft& fft, const BatchPlan& plan, Index image, Index first,
                       float* buffer) {
  const Index column_count = get_half_width(fft);
  const Index stride = plan.get_stride();
  Complex* origin = get_spectrum_row(fft, image * fft.height) + first;
  Complex* in = BatchPlan::get_input(buffer);
  const Complex* out = plan.get_output(buffer);
  const auto transform = [&, height = fft.height](auto count) {
    for (Index y = 0; y < height; ++y) {
      for (Index i = 0; i < count; ++i) {
        std::memcpy(in + i * stride + y, origin + y * column_count + i, sizeof(Complex));
      }
    }
    plan.execute(buffer);
    for (Index y = 0; y < height; ++y) {
      for (Index i = 0; i < count; ++i) {
        std::memcpy(origin + y * column_count + i, out + i * stride + y, sizeof(Complex));
      }
    }
  };
  if (first + kBatchSize <= column_count) {
    transform(std::integral_constant<Index, kBatchSize>());  // unrolled
  } else {
    transform(column_count - first);
  }
}

}  // namespace

void Fft::on_cpu(Context& context) const {
  const Index partition_count = choose_partition_count(image_count * height * width / 4096);
  const PartitionBuffers buffers(context, partition_count,
                                 BatchPlan::get_buffer_size(std::max(height, width)));
  if (!*backend_state) *backend_state = std::make_shared<Plans>(*this, buffers.get_buffer({}));
  const Plans& cached_plans = *static_cast<Plans*>(backend_state->get());
  const int direction = is_inverse ? 1 : 0;

  const auto row_pass = [&](Partition partition) {
    float* buffer = buffers.clear_buffer(partition);
    const Index pair_count = image_count * ceil_div(height, 2);
    for (Index pair = partition.get_begin(pair_count); pair < partition.get_end(pair_count);
         pair += kBatchSize) {
      (is_inverse ? invert_rows : transform_rows)(
          *this, cached_plans.rows[direction], pair,
          std::min(kBatchSize, partition.get_end(pair_count) - pair), buffer);
    }
  };
  const auto column_pass = [&](Partition partition) {
    float* buffer = buffers.clear_buffer(partition);
    const Index blocks_per_image = ceil_div(get_half_width(*this), kBatchSize);
    for (Index block = partition.get_begin(image_count * blocks_per_image);
         block < partition.get_end(image_count * blocks_per_image); ++block) {
      transform_columns(*this, cached_plans.columns[direction], block / blocks_per_image,
                        block % blocks_per_image * kBatchSize, buffer);
    }
  };
  if (is_inverse) run_partitions(partition_count, column_pass);
  run_partitions(partition_count, row_pass);
  if (!is_inverse) run_partitions(partition_count, column_pass);
}

}  // namespace skytape
