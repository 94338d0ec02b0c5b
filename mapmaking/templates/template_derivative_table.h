#pragma once

#include "mapmaking/templates/sidelobe_template.h"

namespace skytape {

// Tabulates a template's derivatives by ring and phase, since a fit evaluates them many times.
class TemplateDerivativeTable {
 public:
  // Has a row for each of the ring numbers.
  TemplateDerivativeTable(Context& context, const SidelobeTemplate& lobes,
                          const std::vector<Index>& numbers);

  TemplateDerivativeView get_view() const {
    return {column_count_, static_cast<float>(static_cast<double>(column_count_) / kTurn),
            table_.data()};
  }

 private:
  Index column_count_;
  SharedSpan<TemplateDerivatives> table_;
};

}  // namespace skytape
