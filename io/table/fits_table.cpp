#include <algorithm>
#include <ranges>

#include "io/fits/fits_columns.h"
#include "io/table/table_formats.h"

namespace skytape {
namespace {

class FitsTableReader : public Table {
 public:
  FitsTableReader(const std::string& path, const TableSelector& selector)
      : Table(path), file_(path) {
    std::vector<TableSummary> tables;
    for (const auto& [number, hdu] : std::views::enumerate(file_.hdus())) {
      if (hdu.is_table) {
        tables.push_back(
            {hdu.name.empty() ? std::to_string(number) : hdu.name, hdu.columns, number});
      }
    }
    const auto selected = choose_table(path, tables, selector);
    if (!selected) return;
    file_.select_hdu(*tables[*selected].hdu_number);
    name_ = make_table_label(tables, *selected);
    for (int column = 1; const std::string& name : file_.hdu().columns) {
      columns_.push_back({name, file_.get_column_unit(column++)});
    }
  }

  std::string describe_contents() const override { return file_.describe_contents(); }

 private:
  bool start_reading(const std::vector<Index>& selected) override {
    std::vector<int> numbers(selected.size());
    std::ranges::transform(selected, numbers.begin(),
                           [](Index i) { return static_cast<int>(i) + 1; });
    reader_.emplace(file_, numbers);
    next_row_ = 0;
    return !reader_->is_fast();
  }

  bool fetch_block(TableBlock& block) override {
    return assign_rows(block, next_row_, reader_->size());
  }

  void decode_block(TableBlock& block) const override {
    for (std::vector<double>& column : block.values) column.resize(block.row_count);
    reader_->read(block.first_row, block.values);
  }

  FitsReader file_;
  std::optional<ColumnReader> reader_;
  Index next_row_ = 0;
};

}  // namespace

std::unique_ptr<Table> open_fits_table(const std::string& path, const TableSelector& selector) {
  return std::make_unique<FitsTableReader>(path, selector);
}

}  // namespace skytape
