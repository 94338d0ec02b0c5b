#pragma once

// Reads a side-lobe template, which is a function of ring number and phase, on either back end.

#include "autograd/launch.h"
#include "mapmaking/rings/phase.h"

namespace skytape {

inline constexpr auto kFloatTurn = static_cast<float>(kTurn);

struct TemplateSample {
  float phase, value;
};

// One ring's samples are sorted by phase, and wrap around past both ends. Its phase is divided into
// sectors, each with the index of the last sample before it.
struct TemplateRing {
  Index first_sample, first_sector;
  float sectors_per_radian;

  SKYTAPE_PORTABLE std::int32_t get_sector(float phase) const {
    return static_cast<std::int32_t>(phase * sectors_per_radian);
  }
};

// A ring number, which may lie in a gap between the template's rings `ring` and `ring + 1`.
struct TemplateLine {
  std::int32_t ring;
  float next_weight;
};

struct TemplateView {
  const TemplateRing* rings;
  const TemplateSample* samples;
  const std::int32_t* sectors;

  // Linear between the samples, for a phase from 0 up to two turns.
  SKYTAPE_PORTABLE float read_ring(std::int32_t index, float phase) const {
    const TemplateRing& ring = rings[index];
    phase -= phase >= kFloatTurn ? kFloatTurn : 0;
    phase = phase < kFloatTurn ? phase : 0;
    const TemplateSample* previous =
        samples + ring.first_sample + sectors[ring.first_sector + ring.get_sector(phase)];
    // Most sectors hold at most three samples, which are skipped without a branch.
    previous +=
        (previous[1].phase <= phase) + (previous[2].phase <= phase) + (previous[3].phase <= phase);
    while (previous[1].phase <= phase) ++previous;
    const TemplateSample& next = previous[1];
    return previous->value + (next.value - previous->value) * (phase - previous->phase) /
                                 (next.phase - previous->phase);
  }

  SKYTAPE_PORTABLE float read(TemplateLine line, float phase) const {
    const float value = read_ring(line.ring, phase);
    if (line.next_weight == 0) return value;
    return value + line.next_weight * (read_ring(line.ring + 1, phase) - value);
  }
};

// A template's local derivative and blurred values, computed from eight samples.
struct alignas(16) TemplateDerivatives {
  float slope, phase_blur, time_blur, wide_time_blur;
};

// Each row has column_count + 1 evenly spaced phases, and repeats its first after its last.
struct TemplateDerivativeView {
  Index column_count;  // a power of two
  float columns_per_radian;
  TemplateDerivatives* table;

  // For a phase from 0 up to two turns.
  SKYTAPE_PORTABLE TemplateDerivatives read(Index row, float phase) const {
    const float position = phase * columns_per_radian;
    const auto column = static_cast<Index>(position);
    const TemplateDerivatives* pair =
        table + row * (column_count + 1) + (column & (column_count - 1));
    const float weight = position - static_cast<float>(column);
    const auto interpolate = [=](float left, float right) {
      return left + weight * (right - left);
    };
    return {interpolate(pair[0].slope, pair[1].slope),
            interpolate(pair[0].phase_blur, pair[1].phase_blur),
            interpolate(pair[0].time_blur, pair[1].time_blur),
            interpolate(pair[0].wide_time_blur, pair[1].wide_time_blur)};
  }
};

struct TemplateNeighbours {
  TemplateLine far_previous, previous, current, next, far_next;
};

struct TabulateDerivatives {
  TemplateView lobes;
  const TemplateNeighbours* rows;
  TemplateDerivativeView derivatives;

  SKYTAPE_PORTABLE void operator()(Element element) const {
    constexpr double kSlopeStep = kDegree;
    constexpr double kBlurStep = 8 * kDegree;
    const TemplateNeighbours row = rows[element.row];
    const double phase =
        kTurn * static_cast<double>(element.column) / static_cast<double>(derivatives.column_count);
    const auto read = [&](TemplateLine line, double shift) {
      return lobes.read(line, static_cast<float>(wrap_phase(phase + shift)));
    };
    derivatives.table[element.flat_index] = {
        (read(row.current, -kSlopeStep) - read(row.current, kSlopeStep)) /
            static_cast<float>(2 * kSlopeStep),
        (read(row.current, -kBlurStep) + read(row.current, kBlurStep)) / 2,
        (read(row.previous, 0) + read(row.next, 0)) / 2,
        (read(row.far_previous, 0) + read(row.far_next, 0)) / 2};
  }
};
SKYTAPE_KERNEL(ForEach<TabulateDerivatives>);

// Where one ring of a scan lies in a template.
struct TemplateLocation {
  TemplateLine line;
  std::int32_t derivative_row, detector;
};

struct EvaluateTemplate {
  TemplateView lobes;
  const TemplateLocation* locations;
  const float* phase_offsets;  // of each detector, from 0 to 2π
  const std::int32_t* ring;
  const float* phase;
  float* values;

  SKYTAPE_PORTABLE void operator()(Index i) const {
    const TemplateLocation& location = locations[ring[i]];
    values[i] = lobes.read(location.line, phase[i] + phase_offsets[location.detector]);
  }
};
SKYTAPE_KERNEL(ForEach<EvaluateTemplate>);

// The terms that derive from the template, from the values that `base` has written.
struct EvaluateDerivedTerms {
  EvaluateTemplate base;
  TemplateDerivativeView derivatives;
  float *slope, *contrast, *phase_detail, *time_detail, *wide_time_detail;

  SKYTAPE_PORTABLE void operator()(Index i) const {
    const TemplateLocation& location = base.locations[base.ring[i]];
    const TemplateDerivatives local = derivatives.read(
        location.derivative_row, base.phase[i] + base.phase_offsets[location.detector]);
    const float value = base.values[i];
    slope[i] = local.slope;
    contrast[i] = square(value);
    phase_detail[i] = value - local.phase_blur;
    time_detail[i] = value - local.time_blur;
    wide_time_detail[i] = value - local.wide_time_blur;
  }
};
SKYTAPE_KERNEL(ForEach<EvaluateDerivedTerms>);

}  // namespace skytape
