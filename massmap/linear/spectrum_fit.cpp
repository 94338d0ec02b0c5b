#include "massmap/linear/spectrum_fit.h"

#include "massmap/linear/spectrum_fit_functors.h"
#include "ops/elementwise.h"

namespace skytape {

FittedSpectra fit_spectra(const ShearField& field) {
  Context& context = field.context();
  const Index map_count = field.map_count();
  const ModeGrids grids{field.height(), field.width(), field.device_pixel_arcmin().data(),
                        field.survey_count()};
  const Tensor modes =
      field.shear().compute_spectra(multiply_planes(field.weight(), field.gamma()));
  const Array<ModeBand> bands =
      sum_bands(context, grids, map_count, ShearModePower{grids, modes.data()});
  const FitData data{grids, field.device_mean_weights().data(), bands.data(),
                     bands.size() / map_count};

  const Array<ShapePosterior> shapes(context, map_count * SpectrumShape::kCount);
  const Array<double> band_power(context, shapes.size() * data.band_count);
  const Array<double> log_odds(context, shapes.size() * SpectrumShape::kAmplitudeCount);
  for_each(context, {shapes.size(), data.band_count}, PredictBandPower{data, band_power.data()});
  for_each(context, {shapes.size(), SpectrumShape::kAmplitudeCount},
           ComputeLogOdds{data, band_power.data(), log_odds.data()});
  for_each(context, shapes.size(), MarginaliseAmplitude{log_odds.data(), shapes.data()});

  Index table_size = 0;
  for (Index i = 0; i < field.survey_count(); ++i) {
    table_size = std::max(table_size, SpectrumModel::count_table_rows(field.pixel_arcmin(i)));
  }
  FittedSpectra fitted{{context, map_count, table_size}, {context, {map_count}}};
  for_each(context, {map_count, table_size},
           AverageShapes{grids, shapes.data(), table_size, fitted.spectra.values.data(),
                         fitted.amplitudes.data()});
  return fitted;
}

}  // namespace skytape
