#pragma once

// Conversions between Python's objects and the API's types.

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "commands/framework/options.h"
#include "mapmaking/api.h"
#include "massmap/bounds/calibration_file.h"
#include "sky/sky_map.h"

namespace skytape {

namespace nb = nanobind;

// An object of skytape.data. Its arrays are borrowed, and must outlive the views.
class Dataset {
 public:
  explicit Dataset(nb::handle object) : object_(object) {}

  nb::object get_attribute(const char* name) const { return object_.attr(name); }
  Record get_record(const char* attribute) const;
  ArrayColumns list_arrays() const;
  ArrayView get_array(const std::string& name) const;  // absent if there is none

  // Each returns the dataset as an input of this type.
  explicit operator ArrayView() const { return get_array("KAPPA"); }
  explicit operator ArrayColumns() const { return list_arrays(); }
  explicit operator ShearArrays() const;
  explicit operator KappaArrays() const;
  explicit operator Calibration() const;
  explicit operator RingArrays() const;
  explicit operator TimestreamArrays() const;
  explicit operator SkyMapArray() const;

 private:
  Geometry get_geometry() const;

  nb::handle object_;
};

// Sets an option from a value of its type, or from bytes in the command line's syntax.
void set_option(Options& options, Option& option, nb::handle value);
std::string get_annotation(const Option& option);

// The arguments of Dataset._from_result for each dataset in a job's result, which it consumes.
nb::list to_python(std::any& result);
nb::dict to_python(const Record& record);
nb::object to_python(const std::string& text);  // which need not be valid UTF-8

void write_dataset(const std::string& path, const std::string& kind, const Dataset& dataset);

}  // namespace skytape
