#include <typeindex>

#include "commands/massmap/commands.h"
#include "io/digest.h"
#include "python/conversions.h"

namespace skytape {
namespace {

// nanobind's own arrays take no big-endian numbers, which are what astropy returns.
ArrayView view_numpy_array(nb::handle array) {
  using enum NumberType::Kind;
  if (array.is_none()) return {};
  const auto type = nb::cast<std::string>(array.attr("dtype").attr("str"));
  return {
      reinterpret_cast<const char*>(nb::cast<std::uintptr_t>(array.attr("ctypes").attr("data"))),
      {type[1] == 'f' ? kFloat : (type[1] == 'i' ? kSigned : kUnsigned),
       nb::cast<Index>(array.attr("itemsize")), type[0] == '>'},
      nb::cast<std::vector<Index>>(array.attr("shape")),
      nb::cast<std::vector<Index>>(array.attr("strides"))};
}

ArrayView view_column(nb::handle column) {
  ArrayView view = view_numpy_array(column.attr("values"));
  const nb::object mask = column.attr("undefined");
  if (!mask.is_none()) view.mask = std::make_shared<ArrayView>(view_numpy_array(mask));
  view.unit = nb::cast<std::string>(column.attr("unit"));
  return view;
}

Record to_record(nb::handle dict) {
  Record record;
  for (const auto& [name, value] : nb::cast<nb::dict>(dict)) {
    record.emplace_back(nb::cast<std::string>(name), nb::cast<Value>(value));
  }
  return record;
}

// A checkpoint identifies arrays by their CRC, which is computed later and without the GIL.
std::function<std::uint32_t()> make_digest_function(const Dataset& dataset) {
  std::vector<std::pair<std::string, ArrayView>> items;
  for (const nb::handle item : dataset.get_attribute("_list_contents")()) {
    const bool is_header = nb::isinstance<nb::dict>(item);
    items.emplace_back(is_header ? to_json(to_record(item)) : "",
                       is_header ? ArrayView() : view_column(item));
  }
  return [items] {
    std::uint32_t crc = 0;
    for (const auto& [header, view] : items) {
      crc = view.is_absent() ? compute_digest(header, crc) : compute_digest(view, crc);
    }
    return crc;
  };
}

template <class Arrays>
void set_input(Options& options, Option& option, nb::handle value) {
  const Dataset dataset(value);
  std::string label = fmt::format("<{}>", option.get_parameter_name());
  for (int number = 2; options.array_digests.contains(label); ++number) {
    label = fmt::format("<{} {}>", option.get_parameter_name(), number);
  }
  const auto convert = [&] {
    if constexpr (std::is_same_v<Arrays, ShearOrCatalogue>) {
      return nb::hasattr(value, "g1") ? Arrays(ShearArrays(dataset))
                                      : Arrays(dataset.list_arrays());
    } else if constexpr (std::is_same_v<Arrays, DetectorArrays>) {
      return nb::hasattr(value, "time") ? Arrays(TimestreamArrays(dataset))
                                        : Arrays(RingArrays(dataset));
    } else {
      return dataset.operator Arrays();
    }
  };
  options.array_digests[label] = make_digest_function(dataset);
  std::any_cast<OptionSetter<Input<Arrays>>>(option.setter)({convert(), label}, label);
}

template <class T>
void set_value(Options& /*options*/, Option& option, nb::handle value) {
  T typed{};
  bool is_valid = nb::try_cast(value, typed);
  std::vector<std::string> items;  // for the header
  if constexpr (std::is_floating_point_v<T>) is_valid = is_valid && std::isfinite(typed);
  if constexpr (kIsInstance<T, std::vector>) {
    for (const nb::handle item : value) items.emplace_back(nb::str(item).c_str());
  } else if constexpr (kIsInstance<T, std::map>) {
    for (const auto& [key, item] : nb::cast<nb::dict>(value)) {
      items.emplace_back(nb::str("{}={}").format(key, item).c_str());
    }
  }
  require(is_valid, "`{}` must be {}, not {}", option.get_parameter_name(), get_annotation(option),
          nb::repr(value).c_str());
  std::any_cast<OptionSetter<T>>(option.setter)(typed, join(items, ","));
}

struct OptionType {
  const char* annotation;
  decltype(&set_value<bool>) set;
};

template <class T>
std::pair<std::type_index, OptionType> make_value_type(const char* annotation) {
  return {typeid(OptionSetter<T>), {annotation, set_value<T>}};
}

template <class Arrays>
std::pair<std::type_index, OptionType> make_input_type(const char* annotation) {
  return {typeid(OptionSetter<Input<Arrays>>), {annotation, set_input<Arrays>}};
}

const OptionType& get_type(const Option& option) {
  static const std::map<std::type_index, OptionType> types{
      make_value_type<bool>("bool"),
      make_value_type<Index>("int"),
      make_value_type<double>("float"),
      make_value_type<std::string>("str"),
      make_value_type<std::vector<Index>>("Sequence[int]"),
      make_value_type<std::vector<double>>("Sequence[float]"),
      make_value_type<std::vector<std::string>>("Sequence[float | str]"),
      make_value_type<ColumnNames>("Mapping[str, int | str]"),
      make_input_type<ShearOrCatalogue>("Shear | Table"),
      make_input_type<ArrayColumns>("Table"),
      make_input_type<ArrayView>("Image"),
      make_input_type<ShearArrays>("Shear"),
      make_input_type<KappaArrays>("Kappa"),
      make_input_type<Calibration>("Calibration"),
      make_input_type<RingArrays>("Rings"),
      make_input_type<DetectorArrays>("Rings | Timestream"),
      make_input_type<SkyMapArray>("SkyMap")};
  return types.at(option.setter.type());
}

}  // namespace

Record Dataset::get_record(const char* attribute) const {
  return to_record(object_.attr(attribute));
}

ArrayColumns Dataset::list_arrays() const {
  ArrayColumns arrays;
  for (const auto& [name, column] : nb::cast<nb::dict>(object_.attr("_columns"))) {
    arrays.emplace_back(nb::cast<std::string>(name), view_column(column));
  }
  return arrays;
}

ArrayView Dataset::get_array(const std::string& name) const {
  const nb::object column = object_.attr("_columns").attr("get")(name);
  return column.is_none() ? ArrayView() : view_column(column);
}

Geometry Dataset::get_geometry() const {
  return {nb::cast<double>(object_.attr("_pixel_arcmin")),
          select_wcs_keywords(get_record("_keywords"))};
}

Dataset::operator ShearArrays() const {
  return {get_array("G1"), get_array("G2"), get_array("SIGMA"), get_geometry()};
}

Dataset::operator KappaArrays() const {
  return {get_array("KAPPA"), get_geometry(), get_array("LOWER"), get_array("UPPER"),
          get_array("MASK")};
}

Dataset::operator Calibration() const {
  Calibration calibration{
      .survey = {.sigma = get_array("SIGMA").read_cube("SIGMA"), .geometry = get_geometry()},
      .adjustment = get_array("ADJUSTMENT").read_cube("ADJUSTMENT")};
  calibration.parse_file_keywords(get_record("_provenance"));
  return calibration;
}

Dataset::operator RingArrays() const {
  const auto map = operator SkyMapArray();
  return {
      get_array("RING"),   get_array("PIXEL"),
      get_array("PHASE"),  map.values,
      get_array("WEIGHT"), nb::cast<double>(object_.attr("_keywords")["NSIDE"]),
      map.is_nested,       map.frame,
      get_array("PSI"),    nb::cast<double>(object_.attr("_keywords").attr("get")("POLEFF", 1))};
}

Dataset::operator TimestreamArrays() const {
  const nb::object keywords = object_.attr("_keywords");
  return {.time = get_array("TIME"),
          .theta = get_array("THETA"),
          .phi = get_array("PHI"),
          .psi = get_array("PSI"),
          .signal = get_array("SIGNAL"),
          .flags = get_array("FLAGS"),
          .weight = nb::cast<double>(keywords["WEIGHT"]),
          .polarisation_efficiency = nb::cast<double>(keywords["POLEFF"]),
          .frame = nb::cast<std::string>(keywords.attr("get")("COORDSYS", ""))};
}

Dataset::operator SkyMapArray() const {
  const nb::object keywords = object_.attr("_keywords");
  const ArrayView q = get_array("Q");
  return {get_array(q.is_absent() ? "SIGNAL" : "I"),
          nb::cast<std::string>(keywords["ORDERING"]) == "NESTED",
          nb::cast<std::string>(keywords.attr("get")("COORDSYS", "")), q, get_array("U")};
}

void set_option(Options& options, Option& option, nb::handle value) {
  if (nb::bytes text; nb::try_cast(value, text)) {
    return option.set_from_text({text.c_str(), text.size()});
  }
  get_type(option).set(options, option, value);
}

std::string get_annotation(const Option& option) { return get_type(option).annotation; }

}  // namespace skytape
