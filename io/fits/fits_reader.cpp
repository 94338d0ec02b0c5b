#include "io/fits/fits_reader.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/text.h"

namespace skytape {
namespace {

std::optional<int> find_column_number(const std::vector<std::string>& columns,
                                      const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    for (int i = 0; i < std::ssize(columns); ++i) {
      if (equals_ignore_case(columns[i], name)) return i + 1;
    }
  }
  return std::nullopt;
}

}  // namespace

std::string FitsReader::describe_contents() const {
  std::vector<std::string> parts;
  for (const Hdu& hdu : hdus_) {
    const std::string name = hdu.name.empty() ? "" : " " + hdu.name;
    if (hdu.is_table) {
      parts.push_back(fmt::format("a table{} ({})", name, abbreviate_list(hdu.columns)));
    } else if (!hdu.axes.empty()) {
      parts.push_back(fmt::format("an image{} ({})", name, join(hdu.axes, " x ")));
    }
  }
  return parts.empty() ? "no data" : join(parts, ", ");
}

void FitsReader::select_hdu(Index number) {
  selected_ = number;
  move_to_hdu(number);
}

template <class Predicate>
bool FitsReader::select_if(const Predicate& matches) {
  const auto found = std::ranges::find_if(hdus_, matches);
  if (found == hdus_.end()) return false;
  select_hdu(found - hdus_.begin());
  return true;
}

bool FitsReader::select_by_name(const std::string& name, bool is_table) {
  std::vector<Index> numbers;
  for (const auto& [number, hdu] : std::views::enumerate(hdus_)) {
    if (name.empty() || equals_ignore_case(hdu.name, name)) numbers.push_back(number);
  }
  require(name.empty() || numbers.size() < 2,
          "{}: has {} HDUs called {}, with the numbers {}; choose one by its number, or keep one",
          path_, numbers.size(), name, join(numbers, ", "));
  if (numbers.empty()) numbers.push_back(parse_number<Index>(name).value_or(-1));
  return select_if([&](const Hdu& hdu) {
    return (is_table ? hdu.is_table : !hdu.axes.empty()) &&
           std::ranges::contains(numbers, &hdu - hdus_.data());
  });
}

bool FitsReader::select_image(const std::string& name) { return select_by_name(name, false); }
bool FitsReader::select_table(const std::string& name) { return select_by_name(name, true); }

bool FitsReader::select_table_by_column(const std::vector<std::string>& column_names) {
  return select_if(
      [&](const Hdu& hdu) { return find_column_number(hdu.columns, column_names).has_value(); });
}

bool FitsReader::select_table_by_keyword(const std::vector<std::string>& keywords) {
  for (Index number = 0; number < std::ssize(hdus_); ++number) {
    if (!hdus_[number].is_table) continue;
    select_hdu(number);
    if (std::ranges::any_of(keywords,
                            [&](const auto& name) { return read_text(name).has_value(); })) {
      return true;
    }
  }
  return false;
}

template <class Read>
auto FitsReader::read_with_fallback(const std::string& keyword, const Read& read) const {
  if (read_keyword(keyword)) return read();
  move_to_hdu(0);
  auto primary = read();
  move_to_hdu(selected_);
  return primary;
}

std::optional<std::string> FitsReader::read_text(const std::string& keyword) const {
  return read_with_fallback(keyword, [&] { return read_keyword(keyword); });
}

std::string FitsReader::read_comment(const std::string& keyword) const {
  return read_with_fallback(keyword, [&] { return read_card_comment(keyword); });
}

std::optional<double> FitsReader::read_number(const std::string& keyword) const {
  const auto value = read_text(keyword);
  if (!value) return std::nullopt;
  const auto parsed = parse_fits_real(*value);
  require(parsed.has_value(), "{}: keyword {} is '{}', not a number", path_, keyword, *value);
  return parsed;
}

Record select_wcs_keywords(Record header) {
  std::erase_if(header, [](const auto& card) {
    const std::string& keyword = card.first;
    const bool is_third_axis =
        keyword.contains('3') && !keyword.starts_with("PV") && !is_sip_keyword(keyword);
    return !is_wcs_keyword(keyword) || is_third_axis || keyword == "WCSAXES";
  });
  return header;
}

Record FitsReader::read_wcs() const {
  Record cards = select_wcs_keywords(read_keywords());
  const auto has_card = [&](const std::string& keyword) {
    return std::ranges::contains(cards, keyword, &Record::value_type::first);
  };
  const std::vector<Index>& primary_axes = hdus_[0].axes;
  if (!primary_axes.empty() &&
      !std::ranges::equal(primary_axes | std::views::take(2), hdu().axes | std::views::take(2))) {
    return cards;  // the primary WCS describes another image
  }
  // Two transformations must not be mixed, so an HDU that has its own inherits only the frame.
  const bool has_transformation = has_card("CTYPE1") || has_card("CRVAL1");
  move_to_hdu(0);
  const Record primary_cards = select_wcs_keywords(read_keywords());
  move_to_hdu(selected_);
  for (const auto& card : primary_cards) {
    const bool is_frame = card.first == "RADESYS" || card.first == "EQUINOX";
    if (!has_card(card.first) && (is_frame || !has_transformation)) cards.push_back(card);
  }
  return cards;
}

Cube FitsReader::read_image() const {
  Cube cube = allocate_cube(hdu().axes, fmt::format("{}: image {}", path_, hdu().name));
  read_pixels(0, std::span(cube.values));
  return cube;
}

std::optional<int> FitsReader::find_column(const std::vector<std::string>& names) const {
  return find_column_number(hdu().columns, names);
}

std::string FitsReader::get_column_unit(int column) const {
  return to_lower_case(read_keyword(fmt::format("TUNIT{}", column)).value_or(""));
}

}  // namespace skytape
