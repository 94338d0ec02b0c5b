# The CUDA back end, which is built by default wherever nvcc 12 or later works.
if(NOT DEFINED SKYTAPE_CUDA OR SKYTAPE_CUDA)
  include(CheckLanguage)
  find_package(CUDAToolkit 12 QUIET)
  if(CUDAToolkit_FOUND AND NOT DEFINED CMAKE_CUDA_COMPILER)
    set(ENV{PATH} "${CUDAToolkit_BIN_DIR}:$ENV{PATH}")
    check_language(CUDA)
  endif()
endif()
set(has_nvcc OFF)
if(CUDAToolkit_FOUND AND CMAKE_CUDA_COMPILER)
  set(has_nvcc ON)
endif()
option(SKYTAPE_CUDA "Build the CUDA back end" ${has_nvcc})

# Compiles a directory's .cu files into a library, and lists them for the simulated GPU.
function(skytape_add_kernels target directory)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${directory}/*.cu)
  if(NOT SKYTAPE_CUDA OR NOT sources)
    return()
  endif()
  set(SKYTAPE_KERNEL_SOURCES ${SKYTAPE_KERNEL_SOURCES} ${sources} PARENT_SCOPE)
  target_sources(${target} PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  # A target created before enable_language(CUDA) lacks these defaults. nvcc supports at most C++20.
  set_target_properties(${target} PROPERTIES CUDA_STANDARD 20 CUDA_ARCHITECTURES OFF
    CUDA_COMPILER_LAUNCHER "${CMAKE_CUDA_COMPILER_LAUNCHER}")
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${SKYTAPE_NVCC_FLAGS}>"
    $<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${SKYTAPE_WERROR}>>:--Werror=all-warnings>)
endfunction()

if(NOT SKYTAPE_CUDA)
  message(STATUS "Building without the CUDA back end")
  return()
elseif(NOT has_nvcc)
  message(FATAL_ERROR "SKYTAPE_CUDA needs a working nvcc 12 or later; or pass -DSKYTAPE_CUDA=OFF")
endif()

set(CMAKE_CUDA_ARCHITECTURES OFF)
enable_language(CUDA)

# Machine code for Ampere and Hopper, and PTX for later architectures.
set(SKYTAPE_NVCC_FLAGS --expt-relaxed-constexpr -DFMT_USE_CONSTEXPR=1
  -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90
  -gencode=arch=compute_90,code=compute_90)

skytape_add_kernels(skytape_runtime ops/cuda)
# Warns of register spills and stack frames in the hand-written kernels. The two files excluded hold
# library code, and functors whose cosf keeps a table on the stack.
set(hot_sources ${SKYTAPE_KERNEL_SOURCES})
list(FILTER hot_sources EXCLUDE REGEX "/(group_by_key|functors)\\.cu$")
set_source_files_properties(${hot_sources} PROPERTIES COMPILE_OPTIONS
  "-Xptxas=--warn-on-spills,--warn-on-local-memory-usage;$<$<BOOL:${SKYTAPE_WERROR}>:-Xptxas=--warning-as-error>")
file(GLOB cuda_host_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/ops/cuda/*.cpp)
target_sources(skytape_runtime PRIVATE ${cuda_host_sources})
target_compile_definitions(skytape_runtime PUBLIC SKYTAPE_WITH_CUDA)
set_source_files_properties(${PROJECT_SOURCE_DIR}/ops/cuda/cufft_library.cpp PROPERTIES
  COMPILE_DEFINITIONS SKYTAPE_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
target_link_libraries(skytape_runtime PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
