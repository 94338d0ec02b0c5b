#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "io/system/raw_numbers.h"

namespace skytape {

// Reads the real-valued datasets of an HDF5 file. Every error is an InputError that names the file.
class Hdf5Reader {
 public:
  struct Field {
    std::string name;  // empty in a plain array
    NumberType type;   // unsupported for strings and non-standard numeric layouts
    Index offset = 0;
  };

  struct Dataset {
    std::string name;          // its path, without the leading slash
    std::vector<Index> shape;  // slowest axis first
    Index element_bytes = 0;
    std::vector<Field> fields;
    Index chunk_bytes = 0;             // of the compressed chunks that one first-axis index spans
    std::optional<Index> file_offset;  // of the elements, if they are contiguous in this file

    bool is_compressed() const { return chunk_bytes > 0; }
    bool is_compound() const { return !fields.front().name.empty(); }
  };

  explicit Hdf5Reader(std::string path);
  Hdf5Reader(const Hdf5Reader&) = delete;
  Hdf5Reader& operator=(const Hdf5Reader&) = delete;
  ~Hdf5Reader();

  const std::string& path() const { return path_; }
  const std::vector<Dataset>& datasets() const { return datasets_; }  // in the order of their names

  const Dataset* find_dataset(const std::string& name) const;  // null if there is none

  // Throws InputError unless the dataset holds plain numbers, and has this shape.
  static constexpr Index kAnySize = -1;
  const Dataset& get_array(const std::string& name, const std::vector<Index>& shape) const;

  // The paths that the datasets may be stored in, through external links and virtual datasets.
  std::set<std::string> list_data_files() const;

  // Lists the datasets, for error messages.
  std::string describe_contents() const;

  // The string and scalar attributes of an object ("/" for the file), by lower-case name.
  std::map<std::string, std::string> read_attributes(const std::string& object) const;

  // Throws InputError unless the attribute is a finite number.
  double read_number_attribute(const std::string& object, const std::string& name) const;

  // The stored bytes of `count` entries along the first axis.
  void read(const Dataset& dataset, Index first, Index count, char* bytes) const;

  // The same from element `first` in row-major order: whole rows, or a part of one row of a matrix.
  void read_elements(const Dataset& dataset, Index first, Index count, char* bytes) const;

  std::vector<double> read_numbers(const Dataset& dataset) const;  // all of a plain array

  // A member of a compound dataset, flattened if it is an array; empty if there is no such member.
  std::vector<double> read_member_numbers(const std::string& name, const std::string& member) const;

  // The elements of a string dataset, or of that member; empty if there is none.
  std::vector<std::string> read_strings(const std::string& name,
                                        const std::string& member = {}) const;

 private:
  struct Handles;

  void list_datasets(const std::string& group, int depth);
  void read_hyperslab(const Dataset& dataset, const std::vector<Index>& first,
                      const std::vector<Index>& shape, char* bytes) const;

  std::string path_;
  std::unique_ptr<Handles> handles_;
  std::vector<Dataset> datasets_;
  std::vector<std::string> broken_links_;
};

}  // namespace skytape
