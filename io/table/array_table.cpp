#include <ranges>

#include "base/error.h"
#include "base/text.h"
#include "io/table/table_formats.h"

namespace skytape {
namespace {

class ArrayTable : public Table {
 public:
  explicit ArrayTable(const TableInput& input) : Table(input.name), arrays_(input.arrays) {
    name_ = "GALAXIES";
    for (const auto& [name, view] : *arrays_) columns_.push_back({name, to_lower_case(view.unit)});
  }

  std::string describe_contents() const override {
    return abbreviate_list(*arrays_ | std::views::keys | std::ranges::to<std::vector>());
  }

 private:
  bool start_reading(const std::vector<Index>& chosen) override {
    views_.clear();
    for (const Index column : chosen) {
      const auto& [name, view] = (*arrays_)[column];
      require(!view.is_absent(), "{}: column {} does not hold real numbers", path(), name);
      views_.push_back(view);
      require(view.size() == views_[0].size(), "{}: columns {} and {} differ in length", path(),
              columns_[chosen[0]].name, name);
    }
    next_row_ = 0;
    return false;
  }

  bool fetch_block(TableBlock& block) override {
    return assign_rows(block, next_row_, views_[0].size());
  }

  void decode_block(TableBlock& block) const override {
    for (const auto& [view, values] : std::views::zip(views_, block.values)) {
      values.resize(block.row_count);
      view.read(block.first_row, std::span(values));
    }
  }

  std::shared_ptr<const ArrayColumns> arrays_;
  std::vector<ArrayView> views_;
  Index next_row_ = 0;
};

}  // namespace

std::unique_ptr<Table> open_array_table(const TableInput& input) {
  return std::make_unique<ArrayTable>(input);
}

}  // namespace skytape
