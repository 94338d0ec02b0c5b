#include "io/fits/fits_writer.h"

#include <fitsio.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <deque>
#include <filesystem>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/uninitialised_vector.h"
#include "io/signal_unit.h"
#include "io/system/files.h"

namespace skytape {
namespace {

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

constexpr std::array kColumnForms{"J", "E", "D"};

// Stores values in FITS's byte order, `stride` bytes apart.
template <class T>
void encode_big_endian(std::span<const T> values, unsigned char* first, Index stride) {
  for (const T value : values) {
    std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t> bits = 0;
    std::memcpy(&bits, &value, sizeof(T));
    bits = std::byteswap(bits);
    std::memcpy(first, &bits, sizeof(T));
    first += stride;
  }
}

std::string make_empty_fits() {
  std::string cards;
  for (const auto& [name, value] :
       {std::pair{"SIMPLE", 'T'}, {"BITPIX", '8'}, {"NAXIS", '0'}, {"EXTEND", 'T'}}) {
    cards += fmt::format("{:8}= {:>20}{:50}", name, value, "");
  }
  return fmt::format("{:2880}", cards + "END");
}

// CFITSIO's calls do nothing once `status` is set, so it is checked once, on closing.
class FitsWriter {
 public:
  explicit FitsWriter(const std::string& path) {
    // CFITSIO cannot create a file that exists, as an output's staging file does.
    write_file(path, make_empty_fits());
    fits_open_diskfile(&file_, std::filesystem::absolute(path).c_str(), READWRITE, &status_);
  }

  FitsWriter(const FitsWriter&) = delete;
  FitsWriter& operator=(const FitsWriter&) = delete;
  ~FitsWriter() { close(); }

  int close() {
    if (file_ != nullptr) fits_close_file(std::exchange(file_, nullptr), &status_);
    return status_;
  }

  // The expected file size in bytes.
  LONGLONG get_expected_size() {
    LONGLONG end = 0;
    if (status_ != 0) return end;
    fits_set_hdustruc(file_, &status_);
    fits_get_hduaddrll(file_, nullptr, nullptr, &end, &status_);
    return end;
  }

  void add(const Record& keywords) {
    constexpr int kFullPrecision = -17;
    for (const auto& keyword : keywords) {
      if (status_ != 0) return;
      const char* name = keyword.first.c_str();
      std::visit(
          Overloaded{
              [&](bool value) {
                fits_write_key_log(file_, name, value ? 1 : 0, nullptr, &status_);
              },
              [&](Index value) { fits_write_key_lng(file_, name, value, nullptr, &status_); },
              [&](double value) {
                fits_write_key_dbl(file_, name, value, kFullPrecision, nullptr, &status_);
              },
              [&](const std::string& value) {
                if (value.size() > 60) fits_write_key_longwarn(file_, &status_);
                fits_write_key_longstr(file_, name, value.c_str(), nullptr, &status_);
              }},
          keyword.second);
    }
  }

  void add(const FitsImage& image) {
    const Cube& cube = *image.cube;
    std::array<LONGLONG, 3> axes{cube.width, cube.height, cube.count};
    fits_create_imgll(file_, image.as_bytes ? BYTE_IMG : FLOAT_IMG,
                      cube.is_stacked || cube.count > 1 ? 3 : 2, axes.data(), &status_);
    add(Record{{"EXTNAME", image.name}} + image.keywords);
    // CFITSIO swaps bytes in the caller's array while it writes, so it gets a copy.
    for (Index i = 0; i < cube.count && status_ == 0; ++i) {
      std::vector<float> map(cube.get_map(i).begin(), cube.get_map(i).end());
      fits_write_img(file_, TFLOAT, 1 + i * cube.pixel_count(), cube.pixel_count(), map.data(),
                     &status_);
    }
  }

  void add(const FitsTable& table) {
    std::vector<char*> names;
    std::vector<char*> forms;
    std::vector<char*> units;
    std::deque<std::string> ascii_units;
    for (const FitsColumn& column : table.columns) {
      names.push_back(const_cast<char*>(column.name.c_str()));
      forms.push_back(const_cast<char*>(kColumnForms[column.values.index()]));
      units.push_back(
          ascii_units.emplace_back(to_ascii_unit(column.unit, "column " + column.name)).data());
    }
    fits_create_tbl(file_, BINARY_TBL, 0, static_cast<int>(names.size()), names.data(),
                    forms.data(), units.data(), table.name.c_str(), &status_);
    add(table.keywords);
    Index written_count = 0;
    const auto append = [&](const std::vector<FitsColumn>& columns) {
      written_count += write_rows(columns, written_count);
    };
    append(table.columns);
    if (table.stream_rows) table.stream_rows(append);
  }

 private:
  // Writes whole rows, which is several times faster than fits_write_col.
  Index write_rows(const std::vector<FitsColumn>& columns, Index first_row) {
    constexpr Index kChunkRows = 8192;
    const Index row_count =
        std::visit([](auto values) { return std::ssize(values); }, columns[0].values);
    Index row_bytes = 0;
    for (const FitsColumn& column : columns) {
      std::visit([&](auto values) { row_bytes += Index{sizeof(values[0])}; }, column.values);
    }
    UninitialisedVector<unsigned char> bytes(kChunkRows * row_bytes);
    for (Index first = 0; first < row_count && status_ == 0; first += kChunkRows) {
      const Index count = std::min(kChunkRows, row_count - first);
      for (unsigned char* field = bytes.data(); const FitsColumn& column : columns) {
        std::visit(
            [&](auto values) {
              encode_big_endian(values.subspan(first, count), field, row_bytes);
              field += sizeof(values[0]);
            },
            column.values);
      }
      fits_write_tblbytes(file_, first_row + first + 1, 1, count * row_bytes, bytes.data(),
                          &status_);
    }
    return row_count;
  }

  fitsfile* file_ = nullptr;
  int status_ = 0;
};

}  // namespace

void write_fits(const std::string& path, const Record& keywords,
                const std::vector<FitsHdu>& extensions) {
  errno = 0;
  FitsWriter writer(path);
  writer.add(keywords);
  for (const auto& extension : extensions) {
    std::visit([&](const auto& hdu) { writer.add(hdu); }, extension);
  }
  const LONGLONG size = writer.get_expected_size();
  const int status = writer.close();
  const int write_errno = errno;
  // CFITSIO ignores the failure of its last flush, and its messages omit the system's cause.
  if (status == 0 && std::cmp_greater_equal(std::filesystem::file_size(path), size)) return;
  if (status == 0 || write_errno == ENOSPC || write_errno == EDQUOT || write_errno == EFBIG) {
    throw WriteError(path, std::generic_category().message(write_errno));
  }
  std::array<char, FLEN_STATUS> cause{};
  fits_get_errstatus(status, cause.data());
  throw WriteError(path, cause.data());
}

}  // namespace skytape
