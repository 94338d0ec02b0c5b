#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "io/hdf5/hdf5_reader.h"
#include "io/table/table_formats.h"

namespace skytape {
namespace {

struct Hdf5Column {
  const Hdf5Reader::Dataset* dataset;
  const Hdf5Reader::Field* field;
  std::string name;
};

// A table is a compound dataset, or a group of datasets. Unreadable columns are listed too, so that
// a weight column is never silently ignored.
std::map<std::string, std::vector<Hdf5Column>> list_tables(const Hdf5Reader& file) {
  std::map<std::string, std::vector<Hdf5Column>> tables;
  for (const auto& dataset : file.datasets()) {
    const auto slash = dataset.name.rfind('/');
    for (const auto& field : dataset.fields) {
      if (dataset.is_compound()) {
        tables[dataset.name].push_back({&dataset, &field, field.name});
      } else {
        tables[slash == std::string::npos ? "/" : dataset.name.substr(0, slash)].push_back(
            {&dataset, &field, dataset.name.substr(slash + 1)});
      }
    }
  }
  return tables;
}

class Hdf5TableReader : public Table {
 public:
  Hdf5TableReader(const std::string& path, const TableSelector& selector)
      : Table(path), file_(path) {
    const auto tables = list_tables(file_);
    std::vector<TableSummary> summaries;
    std::vector<Hdf5Column> qualified_sources;
    for (const auto& [name, sources] : tables) {
      summaries.push_back({name, {}});
      for (const Hdf5Column& source : sources) {
        summaries.back().columns.push_back(source.name);
        if (name == "/") continue;
        qualified_sources.push_back({source.dataset, source.field, name + "/" + source.name});
        summaries.back().columns.push_back(qualified_sources.back().name);
      }
    }
    const auto selected = choose_table(path, summaries, selector);
    if (!selected) return;
    name_ = summaries[*selected].name;
    sources_ = tables.at(name_);
    table_column_count_ = sources_.size();
    sources_.append_range(qualified_sources);
    for (const Hdf5Column& source : sources_) columns_.push_back({source.name, read_unit(source)});
  }

  std::string describe_contents() const override {
    if (table_column_count_ == 0) return file_.describe_contents();
    std::vector<std::string> names(table_column_count_);
    for (std::size_t i = 0; i < table_column_count_; ++i) names[i] = columns_[i].name;
    return fmt::format("a table {} ({})", name_, abbreviate_list(names));
  }

 private:
  std::string read_unit(const Hdf5Column& source) const {
    const std::string& dataset = source.dataset->name;
    if (source.dataset->is_compound()) {
      return find_yaml_unit(file_.read_strings(dataset + ".__table_column_meta__"),
                            source.field->name);
    }
    auto attributes = file_.read_attributes(dataset);
    return attributes[attributes.contains("unit") ? "unit" : "units"];
  }

  bool start_reading(const std::vector<Index>& selected) override {
    selected_.clear();
    offsets_.clear();
    row_bytes_ = next_row_ = 0;
    bool is_compressed = false;
    for (const Index column : selected) {
      const Hdf5Column& source = selected_.emplace_back(sources_[column]);
      const auto& shape = source.dataset->shape;
      require(source.field->type.is_supported() &&
                  std::ranges::count(shape.begin() + 1, shape.end(), 1) == std::ssize(shape) - 1,
              "{}: column {} does not hold one plain integer or IEEE float in each row", path(),
              source.name);
      require(shape[0] == selected_[0].dataset->shape[0], "{}: columns {} and {} differ in length",
              path(), selected_[0].name, source.name);
      if (offsets_.emplace(source.dataset, row_bytes_).second) {
        row_bytes_ += source.dataset->element_bytes;
      }
      is_compressed = is_compressed || source.dataset->is_compressed();
    }
    return is_compressed;
  }

  bool fetch_block(TableBlock& block) override {
    constexpr Index kMaxBytes = 1 << 20;
    block.first_row = next_row_;
    block.row_count = std::min(
        {kBlockRows, ceil_div(kMaxBytes, row_bytes_), selected_[0].dataset->shape[0] - next_row_});
    if (block.row_count == 0) return false;
    next_row_ += block.row_count;
    block.percent = 100 * next_row_ / selected_[0].dataset->shape[0];
    block.bytes.resize(block.row_count * row_bytes_);
    for (const auto& [dataset, offset] : offsets_) {
      file_.read(*dataset, block.first_row, block.row_count,
                 &block.bytes[offset * block.row_count]);
    }
    return true;
  }

  void decode_block(TableBlock& block) const override {
    for (std::size_t i = 0; i < selected_.size(); ++i) {
      const Hdf5Reader::Dataset& dataset = *selected_[i].dataset;
      const auto read = [&](const Hdf5Reader::Field& field, std::vector<double>& values) {
        values.resize(block.row_count);
        decode_numbers(field.type,
                       &block.bytes[offsets_.at(&dataset) * block.row_count + field.offset],
                       dataset.element_bytes, std::span(values));
      };
      read(*selected_[i].field, block.values[i]);
      // astropy saves a masked column as two.
      const auto mask = std::ranges::find(dataset.fields, selected_[i].field->name + ".mask",
                                          &Hdf5Reader::Field::name);
      if (mask == dataset.fields.end() || !mask->type.is_supported()) continue;
      std::vector<double> is_masked;
      read(*mask, is_masked);
      for (Index row = 0; row < block.row_count; ++row) {
        if (is_masked[row] != 0) block.values[i][row] = NAN;
      }
    }
  }

  Hdf5Reader file_;
  std::vector<Hdf5Column> sources_;  // the table's own columns, then every column by its path
  std::size_t table_column_count_ = 0;
  std::vector<Hdf5Column> selected_;
  std::map<const Hdf5Reader::Dataset*, Index> offsets_;  // in a block, per row
  Index row_bytes_ = 0, next_row_ = 0;
};

}  // namespace

std::unique_ptr<Table> open_hdf5_table(const std::string& path, const TableSelector& selector) {
  return std::make_unique<Hdf5TableReader>(path, selector);
}

}  // namespace skytape
