#include "io/fits/fits_columns.h"

#include <cmath>

#include "base/uninitialised_vector.h"

namespace skytape {
namespace {

Index get_common_size(const FitsReader& file, const std::vector<int>& columns) {
  const Index size = file.get_column_size(columns.front());
  for (const int column : columns) {
    require(file.get_column_size(column) == size, "{}: columns {} and {} differ in length",
            file.path(), file.get_column_name(columns.front()), file.get_column_name(column));
  }
  return size;
}

}  // namespace

ColumnReader::ColumnReader(const FitsReader& file, std::vector<int> columns)
    : file_(file), columns_(std::move(columns)), size_(get_common_size(file, columns_)) {
  for (const int column : columns_) {
    if (const auto stored = file.find_stored_column(column)) stored_.push_back(*stored);
  }
  if (stored_.size() == columns_.size()) raw_file_.emplace(file.get_stored_path());
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    if (const auto mask = file.find_column({file.get_column_name(columns_[i]) + ".mask"})) {
      get_common_size(file, {columns_[i], *mask});
      masks_.emplace_back(i, *mask);
    }
  }
}

void ColumnReader::read(Index first, ColumnChunk& chunk) const {
  read_values(first, chunk);
  for (const auto& [index, mask_column] : masks_) {
    std::vector<double> is_masked(chunk[index].size());
    const std::scoped_lock lock(cfitsio_mutex_);
    file_.read_column(mask_column, first, is_masked);
    for (std::size_t row = 0; row < is_masked.size(); ++row) {
      if (is_masked[row] != 0) chunk[index][row] = NAN;
    }
  }
}

// Reads chunks of rows that stay in cache, or in CFITSIO's buffers, for all their columns.
void ColumnReader::read_values(Index first, ColumnChunk& chunk) const {
  const Index count = std::ssize(chunk.front());
  const auto get_span = [&](std::size_t column, Index offset, Index row_count) {
    return std::span(chunk[column]).subspan(offset, std::min(row_count, count - offset));
  };
  if (!raw_file_) {
    constexpr Index kChunkRows = 2048;
    const std::scoped_lock lock(cfitsio_mutex_);
    for (Index offset = 0; offset < count; offset += kChunkRows) {
      for (std::size_t i = 0; i < columns_.size(); ++i) {
        file_.read_column(columns_[i], first + offset, get_span(i, offset, kChunkRows));
      }
    }
    return;
  }
  constexpr Index kChunkBytes = 1 << 16;
  const auto [left, right] = std::ranges::minmax(stored_, {}, &StoredNumbers::offset);
  const Index row_count = ceil_div(kChunkBytes, left.stride);
  UninitialisedVector<char> bytes;
  for (Index offset = 0; offset < count; offset += row_count) {
    bytes.resize((std::min(row_count, count - offset) - 1) * left.stride + right.offset -
                 left.offset + right.type.bytes);
    raw_file_->read(left.offset + (first + offset) * left.stride, bytes);
    for (std::size_t i = 0; i < stored_.size(); ++i) {
      decode_numbers(stored_[i].type, bytes.data() + (stored_[i].offset - left.offset), left.stride,
                     get_span(i, offset, row_count));
    }
  }
}

}  // namespace skytape
