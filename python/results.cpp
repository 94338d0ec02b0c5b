#include <nanobind/ndarray.h>

#include "commands/mapmaking/commands.h"
#include "mapmaking/api.h"
#include "massmap/api.h"
#include "python/conversions.h"

namespace skytape {
namespace {

// The NumPy array takes over the vector's memory.
template <class Vector>
nb::tuple make_column(Vector& values, const std::string& unit = {}) {
  auto* owned = new Vector(std::move(values));
  const nb::capsule owner(owned,
                          [](void* vector) noexcept { delete static_cast<Vector*>(vector); });
  return nb::make_tuple(
      nb::ndarray<nb::numpy, typename Vector::value_type>(owned->data(), {owned->size()}, owner),
      to_python(unit));
}

nb::tuple convert_field(const std::vector<std::pair<const char*, Cube*>>& cubes,
                        const Geometry& geometry) {
  const nb::dict columns;
  for (const auto& [name, cube] : cubes) {
    const std::vector<Index> shape = view_array(*cube).shape;
    if (cube->count > 0) {
      columns[name] = nb::make_tuple(make_column(cube->values)[0].attr("reshape")(shape), "");
    }
  }
  return nb::make_tuple(columns, to_python(make_geometry_keywords(geometry)));
}

nb::tuple convert(ShearMaps& maps) {
  return convert_field({{"G1", &maps.g1}, {"G2", &maps.g2}, {"SIGMA", &maps.sigma}}, maps.geometry);
}
nb::tuple convert(KappaMaps& maps) {
  return convert_field({{"KAPPA", &maps.kappa}}, maps.geometry);
}

nb::tuple convert(MassMaps& maps) { return convert_field(maps.list_images(), maps.geometry); }

nb::tuple convert(Calibration& calibration) {
  return convert_field(
      {{"ADJUSTMENT", &calibration.adjustment}, {"SIGMA", &calibration.survey.sigma}},
      calibration.survey.geometry);
}

nb::tuple convert(SkyMap& map) {
  const nb::dict columns;
  const Record keywords = map.make_keywords();
  map.for_each_column([&](const char* name, auto& values, const std::string& unit) {
    if (!values.empty()) columns[name] = make_column(values, unit);
  });
  return nb::make_tuple(columns, to_python(keywords));
}

nb::tuple convert(SkyMaps& maps) {
  const nb::tuple main = convert(maps.map);
  const nb::dict splits;
  for (auto& [name, map] : maps.splits) splits[name.c_str()] = convert(map);
  if (!maps.losses.empty()) main[0]["LOSS"] = make_column(maps.losses);
  return nb::make_tuple(main[0], main[1], splits);
}

nb::tuple convert(AngularSpectrum& spectrum) {
  const nb::dict columns;
  columns["C_ELL"] = make_column(spectrum.power);
  Record keywords{{"SKYFRAC", spectrum.sky_fraction}};
  if (!spectrum.ee.empty()) {
    columns["EE"] = make_column(spectrum.ee);
    columns["BB"] = make_column(spectrum.bb);
    columns["TE"] = make_column(spectrum.te);
    keywords.emplace_back("POLFRAC", spectrum.polarised_sky_fraction);
  }
  return nb::make_tuple(columns, to_python(keywords));
}

nb::tuple convert(DetectorObservations& detector) {
  RingBatch& batch = detector.observations;
  const nb::dict columns;
  columns["RING"] = make_column(batch.ring);
  columns["PIXEL"] = make_column(batch.pixel);
  columns["PHASE"] = make_column(batch.phase, "rad");
  columns["SIGNAL"] = make_column(batch.signal, detector.unit);
  columns["WEIGHT"] = make_column(batch.weight);
  std::vector<float> psi = batch.compute_angles();
  if (!psi.empty()) columns["PSI"] = make_column(psi, "rad");
  return nb::make_tuple(columns, to_python(detector.keywords));
}

// Converts the result if it holds one of these types.
template <class T, class... Others>
void append_datasets(std::any& any, nb::list& datasets) {
  if constexpr (sizeof...(Others) > 0) append_datasets<Others...>(any, datasets);
  auto* result = std::any_cast<Result<T>>(&any);
  if (result == nullptr) return;
  const auto append = [&](auto& value) {
    datasets.append(nb::make_tuple(to_python(result->keywords), convert(value)));
  };
  if constexpr (kIsInstance<T, std::vector>) {
    std::ranges::for_each(result->value, append);
  } else {
    append(result->value);
  }
}

template <class Vector>
Vector read_vector(const Dataset& dataset, const char* name) {
  const ArrayView view = dataset.get_array(name);
  Vector values(view.is_absent() ? 0 : view.size());
  if (!values.empty()) view.read(0, std::span(values));
  return values;
}

SkyMap read_sky_columns(const Dataset& dataset) {
  SkyMap map = read_stokes_map(SkyMapArray(dataset));
  map.for_each_column(
      [&](const char* name, UninitialisedVector<double>& values, const std::string& /*unit*/) {
        if (values.empty()) values = read_vector<UninitialisedVector<double>>(dataset, name);
      });
  return map;
}

}  // namespace

nb::list to_python(std::any& result) {
  nb::list datasets;
  append_datasets<ShearMaps, KappaMaps, MassMaps, Calibration, SkyMaps, AngularSpectrum,
                  std::vector<DetectorObservations>>(result, datasets);
  return datasets;
}

nb::dict to_python(const Record& record) {
  nb::dict dict;
  for (const auto& [name, value] : record) {
    const auto* text = std::get_if<std::string>(&value);
    dict[name.c_str()] = text != nullptr ? to_python(*text) : nb::cast(value);
  }
  return dict;
}

nb::object to_python(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

void write_dataset(const std::string& path, const std::string& kind, const Dataset& dataset) {
  const Record header = dataset.get_record("_provenance");
  const auto write = [&](const auto& value) {
    const nb::gil_scoped_release released;
    value.write(path, header);
  };
  const auto read_cube = [&](const char* name) {
    const ArrayView view = dataset.get_array(name);
    return view.is_absent() ? Cube() : view.read_cube(name);
  };
  if (kind == "Shear") {
    write(ShearMaps{"", read_cube("G1"), read_cube("G2"), read_cube("SIGMA"),
                    ShearArrays(dataset).geometry});
  } else if (kind == "Kappa") {
    MassMaps maps{.geometry = KappaArrays(dataset).geometry};
    for (const auto& [name, cube] : maps.list_images()) *cube = read_cube(name);
    for (float& value : maps.mask.values) value = value > 0 ? 1 : 0;
    write(maps);
  } else if (kind == "Calibration") {
    write(dataset.operator Calibration());
  } else if (kind == "SkyMap") {
    SkyMaps maps{.map = read_sky_columns(dataset),
                 .losses = read_vector<std::vector<float>>(dataset, "LOSS")};
    for (const auto& [name, split] : nb::cast<nb::dict>(dataset.get_attribute("splits"))) {
      maps.splits.emplace_back(nb::cast<std::string>(name), read_sky_columns(Dataset(split)));
    }
    write(maps);
  } else if (kind == "Spectrum") {
    write(AngularSpectrum{
        read_vector<std::vector<double>>(dataset, "C_ELL"),
        nb::cast<double>(dataset.get_attribute("sky_fraction")),
        read_vector<std::vector<double>>(dataset, "EE"),
        read_vector<std::vector<double>>(dataset, "BB"),
        read_vector<std::vector<double>>(dataset, "TE"),
        nb::cast<double>(dataset.get_attribute("_keywords").attr("get")("POLFRAC", 0))});
  } else {
    const Rings rings = read_rings(RingArrays(dataset));
    const nb::gil_scoped_release released;
    write_rings(path, rings, header);
  }
}

}  // namespace skytape
