# Builds Skytape without root; docs/install.md has the commands.
name: skytape
channels: [conda-forge]
dependencies:
  - gxx>=16
  - cmake>=4.4
  - ninja
  - pkg-config
  - cairo
  - cfitsio
  - cli11
  - expat
  - fast_float
  - fftw
  - fmt
  - font-ttf-dejavu-sans-mono
  - freetype
  - hdf5
  - healpix_cxx>=3.80
  - libflac>=1.4
  - libhwy
  - nlohmann_json
  - openmpi
  - xorg-xorgproto
  - zlib
