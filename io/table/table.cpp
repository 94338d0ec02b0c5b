#include "io/table/table.h"

#include "io/file_format.h"
#include "io/file_part.h"
#include "io/table/table_formats.h"

namespace skytape {
namespace {

// `transfer` is fread or fwrite, so that both use the same layout.
template <class Transfer>
bool transfer_block(const Transfer& transfer, TableBlock& block, std::FILE* file) {
  bool is_complete = transfer(&block.first_row, sizeof(Index), 1, file) == 1 &&
                     transfer(&block.row_count, sizeof(Index), 1, file) == 1 &&
                     transfer(&block.percent, sizeof(Index), 1, file) == 1;
  for (std::vector<double>& column : block.values) {
    column.resize(block.row_count);
    is_complete = is_complete &&
                  transfer(column.data(), sizeof(double), column.size(), file) == column.size();
  }
  return is_complete;
}

}  // namespace

void TableBlock::reject_row(Index row, std::string cause) const {
  throw BlockError{lines.empty() ? row : lines[row], std::move(cause)};
}

Index count_matching_columns(const ColumnSynonyms& expected_columns,
                             const std::vector<std::string>& names) {
  return std::ranges::count_if(expected_columns, [&](const std::vector<std::string>& synonyms) {
    return std::ranges::find_first_of(synonyms, names, equals_ignore_case) != synonyms.end();
  });
}

std::optional<Index> Table::find_column(const std::vector<std::string>& names) const {
  for (const std::string& name : names) {
    std::vector<Index> exact;
    std::vector<Index> similar;
    for (Index i = 0; i < std::ssize(columns_); ++i) {
      if (columns_[i].name == name) exact.push_back(i);
      if (equals_ignore_case(columns_[i].name, name)) similar.push_back(i);
    }
    const std::vector<Index>& found = exact.empty() ? similar : exact;
    require(found.size() < 2, "{}: has {} columns called {}; name one by its position", path_,
            found.size(), name);
    if (!found.empty()) return found[0];
    const Index position = parse_number<Index>(name).value_or(0);
    if (position >= 1 && position <= std::ssize(columns_)) return position - 1;
  }
  return std::nullopt;
}

void Table::for_each_block(const std::vector<Index>& selected,
                           const std::function<Merge(const TableBlock&)>& process,
                           bool cache_rows) {
  const TemporaryFile replayed = std::move(spool_);
  if (replayed) {
    std::rewind(replayed.get());
  } else if (start_reading(selected) && cache_rows) {
    spool_ = open_temporary_file();
  }
  Index line_offset = header_line_count_;
  const auto read_block = [&](TableBlock& block) {
    block.values.resize(selected.size());
    return replayed ? transfer_block(std::fread, block, replayed.get()) : fetch_block(block);
  };
  const auto report_error = [&](const TableBlock& block, const BlockError& error) {
    const bool is_text = block.line_count > 0;
    reject("{}: {} {} {}", path_, is_text ? "line" : "row",
           (is_text ? line_offset : block.first_row) + error.row_index + 1, error.cause);
  };
  const auto finish_block = [&](TableBlock& block, const Merge& merge) {
    try {
      merge();
    } catch (const BlockError& error) {
      report_error(block, error);
    }
    line_offset += block.line_count;
    // If the disk is full, the next pass reads the original file again.
    if (spool_ && !transfer_block(std::fwrite, block, spool_.get())) spool_.reset();
  };
  run_pipeline<TableBlock>(read_block, [&](TableBlock& block) -> Merge {
    try {
      if (!replayed) decode_block(block);
      return [&, merge = process(block)] { finish_block(block, merge); };
    } catch (const BlockError& error) {
      return [&, error] { report_error(block, error); };
    }
  });
  if (replayed && std::ferror(replayed.get()) != 0) {
    throw std::runtime_error(path_ + ": its temporary copy cannot be read");
  }
  if (spool_ && std::fflush(spool_.get()) != 0) spool_.reset();
}

std::optional<Index> choose_table(const std::string& path, const std::vector<TableSummary>& tables,
                                  const TableSelector& selector) {
  const auto has_name = [&](const TableSummary& table) {
    return equals_ignore_case(trim(table.name, "/"), trim(selector.name, "/"));
  };
  const bool is_name_known = std::ranges::any_of(tables, has_name);
  std::vector<std::string> labels;
  std::vector<std::string> best;
  std::optional<Index> selected;
  Index best_score = -1;
  for (Index i = 0; i < std::ssize(tables); ++i) {
    const TableSummary& table = tables[i];
    labels.push_back(make_table_label(tables, i));
    const bool has_number =
        table.hdu_number && table.hdu_number == parse_number<Index>(selector.name);
    if (!selector.name.empty() && !(is_name_known ? has_name(table) : has_number)) continue;
    const bool is_preferred =
        !selector.preferred_suffix.empty() && table.name.ends_with(selector.preferred_suffix);
    const Index score = 2 * count_matching_columns(selector.expected_columns, table.columns) +
                        (is_preferred ? 1 : 0);
    if (score > best_score) {
      best.clear();
      best_score = score;
      selected = i;
    }
    if (score == best_score) best.push_back(labels.back());
  }
  require(selected || selector.name.empty(), "{}: has no table {}, but [{}]", path, selector.name,
          abbreviate_list(labels));
  require(best.size() < 2 || selector.allow_tie ||
              best_score < 2 * std::ssize(selector.expected_columns) ||
              selector.expected_columns.empty(),
          "{0}: has several such tables, {1}; choose one by name or HDU number, as {0}:NAME", path,
          abbreviate_list(best));
  return selected;
}

std::string make_table_label(const std::vector<TableSummary>& tables, Index index) {
  const TableSummary& table = tables[index];
  const auto count = std::ranges::count_if(tables, [&](const TableSummary& other) {
    return equals_ignore_case(other.name, table.name);
  });
  return count > 1 && table.hdu_number ? fmt::format("{} (HDU {})", table.name, *table.hdu_number)
                                       : table.name;
}

std::string find_yaml_unit(const std::vector<std::string>& lines, const std::string& column) {
  for (const std::string& line : lines) {
    const auto words = split(line, "#-{}, '\"");
    if (words.size() >= 4 && words[0] == "name:" && words[1] == column && words[2] == "unit:") {
      return std::string(words[3]);
    }
  }
  return "";
}

std::unique_ptr<Table> open_table(const TableInput& source, TableSelector selector,
                                  const std::string& file_kind) {
  if (source.arrays) {
    require(selector.name.empty(), "{}: `table` applies only to FITS and HDF5 files", source.name);
    return open_array_table(source);
  }
  const auto [path, part] = split_file_part(source.name);
  require(part.empty() || selector.name.empty(),
          "{}: names a table, and so does `table` {}; omit one", source.name, selector.name);
  if (!part.empty()) selector.name = part;
  switch (const FileFormat format = detect_format(path)) {
    case FileFormat::kFits:
      return open_fits_table(path, selector);
    case FileFormat::kHdf5:
      return open_hdf5_table(path, selector);
    case FileFormat::kText:
      require(selector.name.empty(),
              "{}: is text, but FILE:NAME and `table` apply only to FITS and HDF5", path);
      return open_text_table(path, selector.expected_columns);
    default:
      reject("{}: is not a {}: it is {}, not FITS, HDF5 or text", path, file_kind,
             kFileFormats.get_name(format));
  }
}

}  // namespace skytape
