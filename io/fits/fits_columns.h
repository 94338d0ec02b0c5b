#pragma once

#include <algorithm>
#include <functional>
#include <mutex>
#include <vector>

#include "base/error.h"
#include "io/fits/fits_reader.h"

namespace skytape {

using ColumnChunk = std::vector<std::vector<double>>;

// A thread-safe reader of columns of the selected table. Unscaled scalar columns are read directly,
// bypassing CFITSIO, which is several times slower and not thread-safe.
class ColumnReader {
 public:
  // Throws InputError if the columns differ in length.
  ColumnReader(const FitsReader& file, std::vector<int> columns);

  Index size() const { return size_; }

  // Whether the columns are read directly, from rows of at most 256 bytes.
  bool is_fast() const { return raw_file_ && stored_[0].stride <= 256; }

  // Fills each of the chunk's columns, which have one length. Values are NaN where astropy's column
  // NAME.mask is true.
  void read(Index first, ColumnChunk& chunk) const;

 private:
  void read_values(Index first, ColumnChunk& chunk) const;

  const FitsReader& file_;
  std::vector<int> columns_;
  Index size_;
  std::vector<StoredNumbers> stored_;
  std::vector<std::pair<std::size_t, int>> masks_;  // an index in columns_, and its mask's column
  std::optional<SharedFile> raw_file_;
  mutable std::mutex cfitsio_mutex_;
};

// Calls read(first_row, chunk) and then visit(first_row, chunk) for each chunk of a range of rows.
template <class Read, class Visit>
void for_each_chunk(Index column_count, Index first, Index last, const Read& read,
                    const Visit& visit) {
  constexpr Index kChunkRows = 32768;
  ColumnChunk chunk(column_count);
  for (; first < last; first += kChunkRows) {
    for (auto& values : chunk) values.resize(std::min(kChunkRows, last - first));
    read(first, chunk);
    visit(first, chunk);
  }
}

template <class Visit>
void for_each_chunk(const FitsReader& file, const std::vector<int>& columns, const Visit& visit) {
  const ColumnReader reader(file, columns);
  for_each_chunk(std::ssize(columns), 0, reader.size(),
                 std::bind_front(&ColumnReader::read, &reader), visit);
}

}  // namespace skytape
