#pragma once

#include <optional>
#include <vector>

#include "mapmaking/templates/template_derivative_table.h"
#include "mapmaking/templates/term_template.h"

namespace skytape {

// A side-lobe template at a scan's observations. Its terms are, in order: the template; its slope,
// which linearises a shift; its square, which adjusts the contrast; and its differences from three
// blurred copies, which adjust the sharpness. Copies are cheap.
class SidelobeTerms {
 public:
  static constexpr Index kTermCount = 6;

  // `with_derivatives` enables the terms after the first.
  SidelobeTerms(const Scan& scan, const SidelobeTemplate& lobes, bool with_derivatives);

  // The first `term_count` terms, shifted by an angle in radians for each detector.
  TermBasis make_basis(Index term_count, const std::vector<double>& shifts) const;

 private:
  Context* context_;
  TemplateView lobes_;
  SharedSpan<TemplateLocation> locations_;  // of each ring
  std::optional<TemplateDerivativeTable> derivatives_;
};

}  // namespace skytape
