find_package(OpenMP REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(FastFloat REQUIRED)
find_path(CLI11_INCLUDE_DIR CLI/CLI.hpp REQUIRED)
find_file(SKYTAPE_FONT NAMES DejaVuSans.ttf DejaVuSansMono.ttf REQUIRED
  PATHS /usr/share ${CMAKE_PREFIX_PATH} ENV CONDA_PREFIX
  PATH_SUFFIXES fonts fonts/truetype/dejavu fonts/dejavu-sans-fonts fonts/dejavu fonts/TTF
  DOC "A TrueType font with Greek letters, to embed for plots")

find_package(PkgConfig REQUIRED)
pkg_check_modules(HWY REQUIRED IMPORTED_TARGET libhwy>=1.0)
pkg_check_modules(FFTW REQUIRED IMPORTED_TARGET fftw3f)
pkg_check_modules(CFITSIO REQUIRED IMPORTED_TARGET cfitsio)
pkg_check_modules(HEALPIX REQUIRED IMPORTED_TARGET healpix_cxx)
pkg_check_modules(CAIRO REQUIRED IMPORTED_TARGET cairo cairo-ft)
pkg_check_modules(HDF5 REQUIRED IMPORTED_TARGET hdf5)
pkg_check_modules(FLAC REQUIRED IMPORTED_TARGET flac>=1.4)  # for 32-bit samples
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)

# Threads read several FITS files at once.
include(CheckCXXSourceRuns)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::CFITSIO)
check_cxx_source_runs("#include <fitsio.h>\nint main() { return !fits_is_reentrant(); }" CFITSIO_IS_REENTRANT)
unset(CMAKE_REQUIRED_LIBRARIES)
if(NOT CFITSIO_IS_REENTRANT)
  message(FATAL_ERROR "CFITSIO must be built with --enable-reentrant, as Debian's and conda-forge's are")
endif()
