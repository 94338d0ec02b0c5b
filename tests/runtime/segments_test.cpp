#include "ops/segments/segments.h"

#include <ranges>

#include "ops/linear.h"
#include "ops/segments/crossing_matrix.h"
#include "ops/solvers/quadratic.h"
#include "tests/runtime/op_checks.h"

namespace skytape::testing {
namespace {

// Observations in segments of given lengths, each in a random cell.
struct TestScan {
  TestScan(const std::vector<Index>& lengths, Index total_cells, Random random)
      : cell_count(total_cells) {
    for (const Index length : lengths) offsets.push_back(offsets.back() + length);
    for (Index i = 0; i < sample_count(); ++i) {
      cell.push_back(static_cast<std::int32_t>(random.uniform_int(3 * i, cell_count)));
      weight.push_back(0.5F + random.uniform(3 * i + 1));
      datum.push_back(random.normal(3 * i + 2));
    }
  }

  Index sample_count() const { return offsets.back(); }
  Observations upload_observations(Context& context) const {
    return {upload(context, offsets), upload(context, cell), upload(context, weight),
            cells_per_observation, upload(context, constraint_weight)};
  }

  Doubles compute_means(const Doubles& x) const {
    Doubles result;
    for (std::size_t segment = 1; segment < offsets.size(); ++segment) {
      double sum = 0, total = 0;
      for (Index i = offsets[segment - 1]; i < offsets[segment]; ++i) {
        sum += weight[i] * x[i];
        total += weight[i];
      }
      result.push_back(total > 0 ? sum / total : 0);
    }
    return result;
  }

  Doubles gather_cells(const Doubles& values) const {
    Doubles result;
    for (const std::int32_t i : cell) result.push_back(values[i]);
    return result;
  }

  // The interpolated value of each sample's observation.
  Doubles interpolate(const Doubles& values) const {
    Doubles result = gather_cells(values);
    for (Index first = 0; first < sample_count(); first += cells_per_observation) {
      double sum = 0, total = 0;
      for (Index i = first; i < first + cells_per_observation; ++i) {
        sum += weight[i] * result[i];
        total += weight[i];
      }
      std::fill_n(result.begin() + first, cells_per_observation, sum / total);
    }
    return result;
  }

  // visit(i, r - r̄) for each sample, where r is its datum minus its interpolated value.
  template <class Visit>
  void for_each_centred_residual(const Doubles& values, const Visit& visit) const {
    Doubles residual = interpolate(values);
    for (Index i = 0; i < sample_count(); ++i) {
      residual[i] = datum[i - i % cells_per_observation] - residual[i];
    }
    const Doubles mean = compute_means(residual);
    for (std::size_t segment = 0; segment < mean.size(); ++segment) {
      for (Index i = offsets[segment]; i < offsets[segment + 1]; ++i) {
        visit(i, residual[i] - mean[segment]);
      }
    }
  }

  double compute_loss(const Doubles& values) const {
    long double sum = 0;  // central differences magnify its rounding
    for_each_centred_residual(values,
                              [&](Index i, double centred) { sum += weight[i] * square(centred); });
    const Doubles mean = compute_means(gather_cells(values));
    for (std::size_t p = 0; p < constraint_weight.size(); ++p) {
      sum += constraint_weight[p] * square(mean[p]);
    }
    return static_cast<double>(sum);
  }

  Quadratic make_crossing_loss(Context& context, CrossingForm form) const {
    Doubles rhs(cell_count);
    for_each_centred_residual(
        Doubles(cell_count), [&](Index i, double centred) { rhs[cell[i]] += weight[i] * centred; });
    return {CrossingMatrix(context, upload_observations(context), cell_count, form),
            Tensor(context, {cell_count}, {rhs.begin(), rhs.end()}),
            compute_loss(Doubles(cell_count))};
  }

  Index cell_count;
  Index cells_per_observation =
      1;  // consecutive samples per observation; the first holds its datum
  std::vector<Index> offsets{0};
  std::vector<std::int32_t> cell;
  std::vector<float> weight, datum, constraint_weight;
};

// Mostly short segments, some empty, with a few long ones among them.
std::vector<Index> make_lengths(Index count, const std::vector<Index>& long_lengths) {
  std::vector<Index> result(count);
  for (Index i = 0; i < count; ++i) result[i] = i * i % 19;
  for (Index i = 0; i < std::ssize(long_lengths); ++i) result[(i * 7919) % count] = long_lengths[i];
  return result;
}

std::vector<TestScan> make_scans(Random random) {
  return {{{1}, 1, random},
          {{2, 3}, 3, random},
          {make_lengths(41, {31, 32, 33, 257}), 37, random},
          {make_lengths(2503, {1023, 2049, 5003, 64, 65}), 301, random}};
}

TEST_P(Ops, SegmentMeanMatchesItsFormula) {
  for (const TestScan& scan : make_scans(make_random())) {
    SCOPED_TRACE(scan.sample_count());
    // A chunk of a longer scan has offsets that do not start at zero.
    constexpr Index kFirstOffset = 1000;
    std::vector<Index> shifted = scan.offsets;
    for (Index& offset : shifted) offset += kFirstOffset;
    const Array offsets(context, shifted);
    const Array weights(context, scan.weight);
    const Index count = offsets.size() - 1;
    const SegmentMean mean({offsets.data(), count, kFirstOffset, scan.sample_count()},
                           weights.data());
    const auto op = [&](const Tensor& samples) { return apply_linear(mean, samples, {count}); };
    check_op(
        {normal({scan.sample_count()})}, [&](const Tensors& in) { return op(in[0]); },
        [&](const auto& in) { return scan.compute_means(in[0]); });
    check_adjoint({scan.sample_count()}, op);
  }
}

TEST_P(Ops, InterpolationMatchesItsFormula) {
  std::vector<TestScan> cases = make_scans(make_random());
  cases.emplace_back(std::vector<Index>{50}, 1025, make_random());  // most cells are never read
  cases.emplace_back(std::vector<Index>{7001}, 2, make_random());
  for (const Index cells_per_observation : {2, 4}) {
    cases.emplace_back(std::vector<Index>{404}, 37, make_random()).cells_per_observation =
        cells_per_observation;
  }
  for (const TestScan& scan : cases) {
    SCOPED_TRACE(scan.sample_count());
    const Index count = scan.sample_count() / scan.cells_per_observation;
    const Interpolation interpolation(
        context, scan.cell_count, upload(context, scan.cell),
        scan.cells_per_observation > 1 ? upload(context, scan.weight) : SharedSpan<float>(),
        scan.cells_per_observation);
    const auto op = [&](const Tensor& cells) {
      return apply_linear(interpolation, cells, {count});
    };
    const auto reference = [&](const auto& in) {
      Doubles expected(count);
      for (Index k = 0; k < scan.sample_count(); ++k) {
        expected[k / scan.cells_per_observation] +=
            (scan.cells_per_observation > 1 ? scan.weight[k] : 1) * in[0][scan.cell[k]];
      }
      return expected;
    };
    check_op({normal({scan.cell_count})}, [&](const Tensors& in) { return op(in[0]); }, reference);
    check_adjoint({scan.cell_count}, op);
  }
}

TEST_P(Ops, InterpolationAccumulatesWeightedSamples) {
  const TestScan scan({3001}, 17, make_random());
  Doubles expected(scan.cell_count, 5);
  const Array sums(context, expected);
  Interpolation(context, scan.cell_count, upload(context, scan.cell))
      .accumulate_adjoint(Array(context, scan.weight).data(), Array(context, scan.datum).data(),
                          sums.data());
  for (Index i = 0; i < scan.sample_count(); ++i) {
    expected[scan.cell[i]] += static_cast<double>(scan.weight[i]) * scan.datum[i];
  }
  EXPECT_LT(relative_error(sums.read(), expected), 1e-12);
}

// The loss is quadratic, so a central difference is exact at any step.
double compute_directional_derivative(const TestScan& scan, const Doubles& cells,
                                      const Doubles& direction) {
  Doubles forward = cells, backward = cells;
  std::ranges::transform(cells, direction, forward.begin(), std::plus());
  std::ranges::transform(cells, direction, backward.begin(), std::minus());
  return (scan.compute_loss(forward) - scan.compute_loss(backward)) / 2;
}

constexpr std::array kForms{CrossingForm::kSegmented, CrossingForm::kPairs};

Doubles compute_gradient(const Quadratic& loss, Tensor cells) {
  cells.track_gradient(Array<float>(cells.context(), cells.size()));
  Tape tape(cells.context());
  tape.backward(loss(cells));
  return to_doubles(cells.gradient());
}

TEST_P(Ops, CrossingFormsMatchTheirFormulaAndEachOther) {
  std::vector<TestScan> cases = make_scans(make_random());
  cases.erase(cases.begin());
  cases.emplace_back(make_lengths(60, {700, 300}), 1501, make_random());
  for (const Index cells_per_observation : {1, 2, 4}) {
    std::vector<Index> entries = make_lengths(83, {70});
    for (Index& length : entries) length *= cells_per_observation;
    for (const Index cells : {23, 1009}) {  // few enough for pixels to be merged, and too many
      TestScan& scan = cases.emplace_back(entries, cells, make_random());
      scan.cells_per_observation = cells_per_observation;
      TestScan constrained = scan;
      for (const Index length : entries) {
        constrained.constraint_weight.push_back(length % 3 == 1 ? 0 : 7);
      }
      cases.push_back(constrained);
    }
  }
  for (const TestScan& scan : cases) {
    SCOPED_TRACE(fmt::format("{} samples, {} cells, blend {}, {} anchors", scan.sample_count(),
                             scan.cell_count, scan.cells_per_observation,
                             scan.constraint_weight.size()));
    const Tensor cells = normal({scan.cell_count});
    std::vector<Doubles> result;
    for (const CrossingForm form : kForms) {
      const Quadratic loss = scan.make_crossing_loss(context, form);
      check_op(
          {cells}, [&](const Tensors& in) { return loss(in[0]); },
          [&](const auto& in) { return Doubles{scan.compute_loss(in[0])}; });
      result.push_back(compute_gradient(loss, cells));
    }
    EXPECT_LT(relative_error(result[0], result[1]), kFloat32Tolerance);
  }
}

TEST_P(Ops, CrossingLossHandlesPixelsOfThousandsOfCells) {
  const TestScan scan(make_lengths(301, {2047, 2048, 2500, 9001, 1100}), 50021, make_random());
  const Quadratic loss = scan.make_crossing_loss(context, CrossingForm::kSegmented);
  const Tensor cells = normal({scan.cell_count});
  const Doubles direction = to_doubles(normal({scan.cell_count}));
  EXPECT_LT(relative_error(to_doubles(loss(cells)), {scan.compute_loss(to_doubles(cells))}),
            kFloat32Tolerance);
  const Doubles result = compute_gradient(loss, cells);
  EXPECT_NEAR(dot(result, direction),
              compute_directional_derivative(scan, to_doubles(cells), direction),
              kFloat32Tolerance * std::sqrt(dot(result, result)));
}

TEST_P(Ops, CrossingTablesMergeTheirPixelChunks) {
  const TestScan scan(make_lengths(70001, {3001}), 11, make_random());
  const Tensor cells = normal({scan.cell_count});
  for (const CrossingForm form : kForms) {
    EXPECT_LT(relative_error(to_doubles(scan.make_crossing_loss(context, form)(cells)),
                             {scan.compute_loss(to_doubles(cells))}),
              kFloat32Tolerance);
  }
}

TEST_P(Ops, CrossingGradientKeepsItsPrecisionInAnyUnits) {
  const TestScan unit(make_lengths(101, {90}), 53, make_random());
  const Tensor cells = normal({unit.cell_count});
  const auto gradient = [&](float weight, float signal) {
    TestScan scan = unit;
    for (float& value : scan.weight) value *= weight;
    for (float& value : scan.datum) value *= signal;
    std::vector<float> scaled = cells.read();
    for (float& value : scaled) value *= signal;
    Doubles result = compute_gradient(scan.make_crossing_loss(context, CrossingForm::kSegmented),
                                      {context, cells.shape(), scaled});
    for (double& value : result) value /= static_cast<double>(weight) * signal;
    return result;
  };
  const Doubles expected = gradient(1, 1);
  EXPECT_LT(relative_error(gradient(1e12F, 1e6F), expected), kFloat32Tolerance);
  EXPECT_LT(relative_error(gradient(1e-9F, 1e-8F), expected), kFloat32Tolerance);
}

// Gram-Schmidt in float64: subtracts from x its weighted fit by the columns, in one pixel.
void project_out(std::vector<Doubles> columns, std::span<const float> weight, Doubles& x) {
  const auto subtract = [&](const Doubles& column, Doubles& target) {
    double product = 0, norm = 0;
    for (std::size_t i = 0; i < x.size(); ++i) {
      product += weight[i] * column[i] * target[i];
      norm += weight[i] * square(column[i]);
    }
    for (std::size_t i = 0; i < x.size(); ++i) target[i] -= product / norm * column[i];
  };
  for (std::size_t k = 0; k < columns.size(); ++k) {
    for (std::size_t j = k + 1; j < columns.size(); ++j) subtract(columns[k], columns[j]);
    subtract(columns[k], x);
  }
}

// The datum is the coupled signal. Few cells give runs that are merged; 2,500 entries exceed a
// tile.
TEST_P(Ops, PixelRowsRemoveTheBestFittingSky) {
  std::vector<Index> lengths = make_lengths(211, {2500, 70});
  for (Index& length : lengths) ++length;
  for (const auto& [stokes_count, cell_count] : {std::pair{1, 2}, {1, 301}, {3, 2}, {3, 301}}) {
    SCOPED_TRACE(fmt::format("{} Stokes components, {} cells", stokes_count, cell_count));
    const TestScan scan(lengths, cell_count, make_random());
    const Tensor cells = normal({cell_count});
    const Doubles values = scan.gather_cells(to_doubles(cells));
    std::vector<float> q_weight, u_weight, sums;
    std::vector<StokesSolver<float>> solvers;
    Doubles expected_product(cell_count), expected_fit;
    for (const auto [first, last] : std::views::pairwise(scan.offsets)) {
      std::vector<Doubles> columns(3);
      Doubles residual;
      Sums<9> moments{};
      for (Index i = first; i < last; ++i) {
        const double q = q_weight.emplace_back(std::cos(2.4 * static_cast<double>(i)));
        const double u = u_weight.emplace_back(std::sin(2.4 * static_cast<double>(i)));
        const double w = scan.weight[i], x = scan.datum[i];
        moments = moments + Sums<9>{{w, w * q, w * u, w * q * q, w * q * u, w * u * u, w * x,
                                     w * q * x, w * u * x}};
        for (int k = 0; const double element : {1.0, q, u}) columns[k++].push_back(element);
        residual.push_back(values[i] + x);
      }
      solvers.push_back(StokesMatrix::from_sums(moments).make_solver<float>());
      ASSERT_EQ(solvers.back().is_solvable(), last - first >= 3);
      sums.insert(sums.end(), moments.values + 6, moments.values + 6 + stokes_count);
      columns.resize(last - first >= 3 ? stokes_count : 1);
      project_out(columns, std::span(scan.weight).subspan(first), residual);
      for (Index i = first; i < last; ++i) {
        expected_product[scan.cell[i]] += scan.weight[i] * (residual[i - first] - scan.datum[i]);
        expected_fit.push_back(values[i] + scan.datum[i] - residual[i - first]);
      }
    }
    Observations observations = scan.upload_observations(context);
    if (stokes_count == 3) {
      observations.q_weight = upload(context, q_weight);
      observations.u_weight = upload(context, u_weight);
      observations.solver = upload(context, solvers);
      observations.is_polarised = true;
    }
    const CrossingMatrix matrix(context, observations, cell_count, CrossingForm::kPixelRows);
    EXPECT_EQ(matrix.count_entries() < scan.sample_count(), cell_count == 2);
    const Array pixel_sky(context, sums);
    EXPECT_LT(
        relative_error(to_doubles(matrix.multiply(cells, pixel_sky.data())), expected_product),
        kFloat32Tolerance);
    const std::vector<float> sky = pixel_sky.read();
    Doubles actual_fit;
    for (Index i = 0; i < scan.sample_count(); ++i) {
      const float* pixel =
          &sky[stokes_count * find_segment(scan.offsets.data(), std::ssize(lengths), i)];
      actual_fit.push_back(
          pixel[0] + (stokes_count == 3 ? pixel[1] * q_weight[i] + pixel[2] * u_weight[i] : 0));
    }
    EXPECT_LT(relative_error(actual_fit, expected_fit), kFloat32Tolerance);
  }
}

TEST_P(Ops, ScanWithoutCrossingsHasNoGradient) {
  const TestScan scan({1, 0, 1}, 5, make_random());
  for (const CrossingForm form : kForms) {
    const Quadratic loss = scan.make_crossing_loss(context, form);
    const Tensor cells = normal({5});
    EXPECT_NEAR(loss(cells).item(), 0, 1e-12);
    EXPECT_EQ(compute_gradient(loss, cells), Doubles(5));
  }
}

TEST_P(Ops, SegmentOpsRejectWrongIndicesAndSizes) {
  const TestScan scan({40}, 9, make_random());
  const Observations observations = scan.upload_observations(context);
  EXPECT_THROW(CrossingMatrix(context, observations, 2), InputError);
  EXPECT_THROW(Interpolation(context, 9, observations.cell).apply(normal({2}), normal({40})),
               InputError);
  const SegmentMean mean({observations.offsets.data(), 1, 0, 40}, observations.weight.data());
  EXPECT_THROW(mean.apply(normal({41}), normal({1})), InputError);
}

}  // namespace
}  // namespace skytape::testing
