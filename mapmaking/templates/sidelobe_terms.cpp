#include "mapmaking/templates/sidelobe_terms.h"

#include <map>

namespace skytape {

SidelobeTerms::SidelobeTerms(const Scan& scan, const SidelobeTemplate& lobes, bool with_derivatives)
    : context_(scan.context), lobes_(lobes.get_view()) {
  require_same_grid(lobes.grid(), lobes.source(), scan.grid, scan.source);
  scan.require_covered_by(lobes.get_ring_range(), lobes.source());
  std::map<Index, std::int32_t> rows;  // detectors share their ring numbers
  std::vector<Index> numbers;
  std::vector<TemplateLocation> locations;
  for (const auto& [detector, number] : scan.rings) {
    const auto [row, is_new] = rows.try_emplace(number, numbers.size());
    if (is_new) numbers.push_back(number);
    locations.push_back(
        {lobes.find_line(number), row->second, static_cast<std::int32_t>(detector)});
  }
  locations_ = upload(*context_, locations);
  if (with_derivatives) derivatives_.emplace(*context_, lobes, numbers);
}

TermBasis SidelobeTerms::make_basis(Index term_count, const std::vector<double>& shifts) const {
  std::vector<float> angles(shifts.size());
  std::ranges::transform(shifts, angles.begin(),
                         [](double shift) { return static_cast<float>(wrap_phase(-shift)); });
  const auto evaluate = [*this, term_count,
                         phase_offsets = upload(*context_, angles)](const PixelChunk& chunk) {
    std::vector<Samples> terms(derivatives_ && term_count > 1 ? kTermCount : 1);
    for (Samples& term : terms) term = chunk.allocate_samples();
    const EvaluateTemplate base{lobes_,     locations_.data(), phase_offsets.data(),
                                chunk.ring, chunk.phase,       terms[0].data()};
    chunk.for_each_observation(base);
    if (derivatives_ && term_count > 1) {
      chunk.for_each_observation(
          EvaluateDerivedTerms{base, derivatives_->get_view(), terms[1].data(), terms[2].data(),
                               terms[3].data(), terms[4].data(), terms[5].data()});
    }
    terms.resize(term_count);
    return terms;
  };
  return {term_count, evaluate};
}

}  // namespace skytape
