#include "mapmaking/templates/template_derivative_table.h"

#include <algorithm>
#include <bit>

namespace skytape {

TemplateDerivativeTable::TemplateDerivativeTable(Context& context, const SidelobeTemplate& lobes,
                                                 const std::vector<Index>& numbers)
    : column_count_(
          std::min(1024U, std::bit_ceil(static_cast<unsigned>(2 * lobes.get_samples_per_ring())))),
      table_(context, std::ssize(numbers) * (column_count_ + 1)) {
  const Index time_step =
      std::max<Index>(1, (lobes.get_ring_range().last - lobes.get_ring_range().first) / 300);
  std::vector<TemplateNeighbours> rows;
  rows.reserve(numbers.size());
  for (const Index number : numbers) {
    const auto find = [&](Index steps) { return lobes.find_line(number + steps * time_step); };
    rows.push_back({find(-3), find(-1), find(0), find(1), find(3)});
  }
  for_each(context, {std::ssize(numbers), column_count_ + 1},
           TabulateDerivatives{lobes.get_view(), upload(context, rows).data(), get_view()});
}

}  // namespace skytape
