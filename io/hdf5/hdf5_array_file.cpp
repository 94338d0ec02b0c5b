#include "io/hdf5/hdf5_array_file.h"

#include <bit>

#include "base/uninitialised_vector.h"

namespace skytape {

void Hdf5ArrayFile::read(const Hdf5Reader::Dataset& dataset, Index first,
                         std::span<double> values) {
  const NumberType type = dataset.fields[0].type;
  if (type.kind == NumberType::Kind::kFloat && type.bytes == sizeof(double) &&
      type.big_endian == (std::endian::native == std::endian::big)) {
    return read_bytes(dataset, first,
                      {reinterpret_cast<char*>(values.data()), values.size_bytes()});
  }
  UninitialisedVector<char> bytes(values.size() * type.bytes);
  read_bytes(dataset, first, bytes);
  decode_numbers(type, bytes.data(), type.bytes, values);
}

void Hdf5ArrayFile::read_bytes(const Hdf5Reader::Dataset& dataset, Index first,
                               std::span<char> bytes) {
  if (bytes.empty()) return;
  if (dataset.file_offset) {
    return file_.read(*dataset.file_offset + first * dataset.element_bytes, bytes);
  }
  if (!library_) library_.emplace(path_);
  library_->read_elements(dataset, first, std::ssize(bytes) / dataset.element_bytes, bytes.data());
}

}  // namespace skytape
