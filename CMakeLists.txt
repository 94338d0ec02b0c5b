cmake_minimum_required(VERSION 4.4)
project(skytape VERSION 0.1.0 LANGUAGES CXX)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "Skytape needs GCC 16 or later, not ${CMAKE_CXX_COMPILER_VERSION}; see docs/install.md")
endif()

option(SKYTAPE_TESTS "Build the tests and benchmarks" ON)
option(SKYTAPE_PYTHON "Build the Python module, which needs nanobind" OFF)
option(SKYTAPE_UNITY_BUILD "Compile each library as one file, in a third of the time" ON)
option(SKYTAPE_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(cmake/dependencies.cmake)

add_library(skytape_base INTERFACE)
target_include_directories(skytape_base INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(skytape_base INTERFACE fmt::fmt OpenMP::OpenMP_CXX)
# The maths flags change no result; they allow vectorising loops with sqrt or a select.
target_compile_options(skytape_base INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow>"
  "$<$<COMPILE_LANGUAGE:CXX>:-Wno-missing-field-initializers;-fno-math-errno;-fno-trapping-math>"
  $<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>
  $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${SKYTAPE_WERROR}>>:-Werror>)

# A static library of the sources in some directories and their subdirectories.
function(skytape_library name)
  cmake_parse_arguments(ARG "" "" "DIRECTORIES;PUBLIC;PRIVATE" ${ARGN})
  list(TRANSFORM ARG_DIRECTORIES APPEND /*.cpp)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${ARG_DIRECTORIES})
  list(FILTER sources EXCLUDE REGEX "^(ops/cuda|cli/mpi|cli/programs)/")  # these have their own rules
  add_library(${name} STATIC ${sources})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ${SKYTAPE_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(${name} PUBLIC skytape_base ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

skytape_library(skytape_runtime DIRECTORIES cluster autograd ops PRIVATE PkgConfig::HWY PkgConfig::FFTW)
# The kernels need a fixed vector length. The other disabled targets would only add build time.
target_compile_definitions(skytape_runtime PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
# Highway's sources include themselves, and the CUDA shim replaces objects one by one.
file(GLOB back_end_sources CONFIGURE_DEPENDS ops/cpu/* ops/cuda/*)
set_source_files_properties(${back_end_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

include(cmake/cuda.cmake)

skytape_library(skytape_io DIRECTORIES io
  PRIVATE PkgConfig::CFITSIO PkgConfig::CAIRO PkgConfig::FLAC PkgConfig::HDF5 PkgConfig::ZLIB
  FastFloat::fast_float nlohmann_json::nlohmann_json)
set_source_files_properties(io/plot/font.cpp PROPERTIES COMPILE_DEFINITIONS SKYTAPE_FONT="${SKYTAPE_FONT}")
skytape_library(skytape_models DIRECTORIES models PUBLIC skytape_runtime skytape_io)
skytape_library(skytape_mapmaking DIRECTORIES sky mapmaking PUBLIC skytape_models PRIVATE PkgConfig::HEALPIX)
skytape_library(skytape_massmap DIRECTORIES massmap PUBLIC skytape_models)
skytape_add_kernels(skytape_mapmaking mapmaking)
skytape_add_kernels(skytape_massmap massmap)

set(weights_directory ${PROJECT_SOURCE_DIR}/massmap/networks/weights)
file(GLOB weights ${weights_directory}/*.safetensors)
set_source_files_properties(massmap/networks/shipped_models.cpp PROPERTIES
  COMPILE_DEFINITIONS SKYTAPE_WEIGHTS_DIR="${weights_directory}" OBJECT_DEPENDS "${weights}")

skytape_library(skytape_commands DIRECTORIES commands PUBLIC skytape_mapmaking skytape_massmap)
target_compile_definitions(skytape_commands PRIVATE SKYTAPE_VERSION="${PROJECT_VERSION}")
target_compile_options(skytape_commands PRIVATE -O1)  # no hot loops here, and it compiles faster

if(SKYTAPE_PYTHON)
  add_subdirectory(python)
endif()
if(SKBUILD)
  return()
endif()

# All of the above in one library, for the programs and for find_package(skytape).
add_library(skytape SHARED)
foreach(component runtime io models mapmaking massmap commands)
  target_sources(skytape PRIVATE $<TARGET_OBJECTS:skytape_${component}>)
endforeach()
set_target_properties(skytape PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_link_libraries(skytape PRIVATE skytape_commands PUBLIC fmt::fmt OpenMP::OpenMP_CXX)
target_link_options(skytape PRIVATE LINKER:-Bsymbolic-functions)
target_include_directories(skytape INTERFACE $<INSTALL_INTERFACE:include/skytape>)
target_compile_features(skytape INTERFACE cxx_std_23)
target_compile_definitions(skytape INTERFACE $<$<BOOL:${SKYTAPE_CUDA}>:SKYTAPE_WITH_CUDA>)

skytape_library(skytape_cli DIRECTORIES cli PUBLIC skytape ${CMAKE_DL_LIBS})
target_include_directories(skytape_cli SYSTEM PRIVATE ${CLI11_INCLUDE_DIR})
target_compile_options(skytape_cli PRIVATE -O1)
foreach(program s3data s3train s3infer)
  add_executable(${program} cli/programs/${program}.cpp)
  target_link_libraries(${program} PRIVATE skytape_cli)
endforeach()

include(cmake/mpi.cmake)
include(cmake/install.cmake)

if(SKYTAPE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
