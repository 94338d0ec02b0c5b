#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <string>

#include "io/fits/fits_reader.h"

namespace skytape {

inline constexpr Index kMaxNside = 8192;
inline constexpr double kUnseen = -1.6375e30;

// Neither NaN nor infinite, nor UNSEEN however it was rounded or scaled.
inline bool is_defined(double value) { return std::abs(value) < 1e29; }

// A HEALPix pixelisation in a frame.
struct HealpixGrid {
  Index nside = 0;
  std::string frame;  // "G", "E" or "C"; empty if unknown

  Index pixel_count() const { return 12 * nside * nside; }
  bool supports_nested() const { return (nside & (nside - 1)) == 0; }
  Record make_keywords() const;  // for RING order

  void nested_to_ring(std::span<std::int32_t> pixels) const;
  void ring_to_nested(std::span<std::int32_t> pixels) const;
};

// A COORDSYS value as "G", "E", "C" or "".
std::string parse_frame(const std::string& text, const std::string& source);

void require_nside(double nside, const std::string& name);

// Rejects an invalid Nside or frame, and NESTED order unless Nside is a power of two.
HealpixGrid make_sphere(double nside, const std::string& frame, bool is_nested,
                        const std::string& source);

// From the selected header. `default_nside` is the default for a missing NSIDE.
HealpixGrid read_healpix_grid(const FitsReader& file, double default_nside = 0);
bool is_nested(const FitsReader& file, const HealpixGrid& grid);

// The factor that converts U or a polarisation angle to the COSMO convention, from POLCCONV.
double read_u_sign(const FitsReader& file);

// Throws InputError if the Nside or the frame differs. An unknown frame matches any.
void require_same_grid(const HealpixGrid& a, const std::string& a_source, const HealpixGrid& b,
                       const std::string& b_source);

}  // namespace skytape
