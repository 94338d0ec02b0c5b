#include "sky/healpix_grid.h"

#include <healpix_base.h>

#include "base/error.h"
#include "base/text.h"

namespace skytape {
namespace {

void convert_pixels(Index nside, int (Healpix_Base::*convert)(int) const,
                    std::span<std::int32_t> pixels) {
  const Healpix_Base base(static_cast<int>(nside), NEST, SET_NSIDE);
#pragma omp parallel for schedule(static)
  for (Index i = 0; i < std::ssize(pixels); ++i) pixels[i] = (base.*convert)(pixels[i]);
}

void require_ordering(const HealpixGrid& grid, bool is_nested, const std::string& source) {
  require(!is_nested || grid.supports_nested(),
          "{}: NESTED order needs an NSIDE that is a power of two, not {}", source, grid.nside);
}

}  // namespace

std::string parse_frame(const std::string& text, const std::string& source) {
  const std::string name = to_lower_case(text);
  if (name.empty() || name == "unknown") return "";
  if (name == "g" || name.starts_with("gal")) return "G";
  if (name == "e" || name.starts_with("ecl")) return "E";
  if (name == "c" || name == "q" || name == "icrs" || name.starts_with("cel") ||
      name.starts_with("equ")) {
    return "C";
  }
  reject("{}: COORDSYS is '{}'; expected G, E or C", source, text);
}

Record HealpixGrid::make_keywords() const {
  Record record{{"NSIDE", nside}, {"ORDERING", std::string("RING")}};
  if (!frame.empty()) record.emplace_back("COORDSYS", frame);
  return record;
}

void HealpixGrid::nested_to_ring(std::span<std::int32_t> pixels) const {
  convert_pixels(nside, &Healpix_Base::nest2ring, pixels);
}
void HealpixGrid::ring_to_nested(std::span<std::int32_t> pixels) const {
  convert_pixels(nside, &Healpix_Base::ring2nest, pixels);
}

void require_nside(double nside, const std::string& name) {
  require(nside >= 1 && nside <= kMaxNside && nside == std::floor(nside),
          "{} must be a whole number from 1 to {}, not {}", name, kMaxNside, nside);
}

HealpixGrid make_sphere(double nside, const std::string& frame, bool is_nested,
                        const std::string& source) {
  require_nside(nside, source + ": NSIDE");
  const HealpixGrid grid{static_cast<Index>(nside), parse_frame(frame, source)};
  require_ordering(grid, is_nested, source);
  return grid;
}

HealpixGrid read_healpix_grid(const FitsReader& file, double default_nside) {
  const auto header_nside = file.read_number("NSIDE");
  require(header_nside || default_nside > 0, "{}: the keyword NSIDE is missing", file.path());
  return make_sphere(header_nside.value_or(default_nside), file.read_text("COORDSYS").value_or(""),
                     false, file.path());
}

bool is_nested(const FitsReader& file, const HealpixGrid& grid) {
  const std::string ordering = to_lower_case(file.read_text("ORDERING").value_or(""));
  const bool nested = ordering.starts_with("nest");
  require(nested || ordering == "ring", "{}: the keyword ORDERING must be RING or NESTED, not '{}'",
          file.path(), ordering);
  require_ordering(grid, nested, file.path());
  return nested;
}

double read_u_sign(const FitsReader& file) {
  const std::string convention = file.read_text("POLCCONV").value_or("COSMO");
  const bool is_iau = equals_ignore_case(convention, "IAU");
  require(is_iau || equals_ignore_case(convention, "COSMO"),
          "{}: POLCCONV is '{}'; expected COSMO or IAU", file.path(), convention);
  return is_iau ? -1 : 1;
}

void require_same_grid(const HealpixGrid& a, const std::string& a_source, const HealpixGrid& b,
                       const std::string& b_source) {
  require(a.nside == b.nside, "{} has NSIDE {}, but {} has NSIDE {}", a_source, a.nside, b_source,
          b.nside);
  require(a.frame == b.frame || a.frame.empty() || b.frame.empty(),
          "{} has COORDSYS {}, but {} has COORDSYS {}", a_source, a.frame, b_source, b.frame);
}

}  // namespace skytape
