# The real kernel sources, compiled for the CPU: under AddressSanitizer for the op tests, and
# optimised for the programs in shim/bin.
# These objects come before the runtime library on the link line, so they override nvcc's and cudart's.

add_library(shim_options INTERFACE)
target_include_directories(shim_options BEFORE INTERFACE include)
target_include_directories(shim_options SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(shim_options INTERFACE -fno-strict-aliasing -Wno-unknown-pragmas)
target_link_libraries(shim_options INTERFACE skytape_runtime)

add_library(shim_sanitizers INTERFACE)
target_compile_options(shim_sanitizers INTERFACE -O1 -g1
  -fsanitize=address,alignment,bounds,integer-divide-by-zero,signed-integer-overflow
  -fno-sanitize-recover=all)
target_link_options(shim_sanitizers INTERFACE -fsanitize=address,undefined)

function(add_shim_kernels name)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE shim_options)
  # Before the project's root, which holds the real hardware.cuh.
  target_include_directories(${name} BEFORE PRIVATE include)
endfunction()

# The sanitizers do not support the fibers' stack switches, so these sources are not instrumented.
add_library(shim_runtime OBJECT fibers.cpp memory.cpp runtime.cpp cufft.cpp tensor_cores.cpp)
target_include_directories(shim_runtime SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(shim_runtime PUBLIC skytape_runtime PkgConfig::FFTW)
set_source_files_properties(fibers.cpp PROPERTIES COMPILE_OPTIONS -fcf-protection=none)

add_shim_kernels(shim_program_kernels ${SKYTAPE_KERNEL_SOURCES})
target_compile_options(shim_program_kernels PRIVATE -O2)
add_custom_target(shim_programs)
foreach(program s3data s3train s3infer)
  add_executable(shim_${program} $<TARGET_OBJECTS:${program}> $<TARGET_OBJECTS:skytape_cli>)
  target_link_libraries(shim_${program} PRIVATE shim_program_kernels shim_runtime skytape_commands)
  set_target_properties(shim_${program} PROPERTIES OUTPUT_NAME ${program}
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/shim/bin
    BUILD_RPATH ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})  # for the MPI module
  add_dependencies(shim_programs shim_${program})
endforeach()

# Mutation tests: copies of kernel files, each with one injected bug.
set(unmodified_sources ${SKYTAPE_KERNEL_SOURCES})
list(FILTER unmodified_sources INCLUDE REGEX /ops/cuda/[^/]+$)
macro(add_mutant file original replacement)
  set(source ${PROJECT_SOURCE_DIR}/ops/cuda/${file})
  file(READ ${source} text)
  string(REPLACE "${original}" "${replacement}" mutant "${text}")
  if(mutant STREQUAL text)
    message(FATAL_ERROR "ops/cuda/${file} no longer contains '${original}'; choose another mutation")
  endif()
  file(CONFIGURE OUTPUT mutant_${file} CONTENT "${mutant}" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  list(REMOVE_ITEM unmodified_sources ${source})
  list(APPEND original_sources ${source})
  list(APPEND mutant_sources ${CMAKE_CURRENT_BINARY_DIR}/mutant_${file})
endmacro()
add_mutant(crossings.cu "__syncthreads();  // the sky is ready" "")
add_mutant(segments.cu "op.y[i] = op.x" "op.y[i + 1] = op.x")

add_shim_kernels(shim_kernels ${unmodified_sources})
add_shim_kernels(shim_originals ${original_sources})
add_shim_kernels(shim_mutants ${mutant_sources})
foreach(kernels shim_kernels shim_originals shim_mutants)
  target_link_libraries(${kernels} PUBLIC shim_sanitizers)
endforeach()

add_library(shim_platforms OBJECT platforms.cpp)
target_include_directories(shim_platforms SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(shim_platforms PUBLIC skytape_runtime GTest::gtest)
set(common_libraries shim_kernels shim_runtime shim_platforms skytape_op_tests GTest::gtest_main)
add_executable(shim_tests)
target_link_libraries(shim_tests PRIVATE shim_originals ${common_libraries})
add_executable(faulty_shim_tests)
target_link_libraries(faulty_shim_tests PRIVATE shim_mutants ${common_libraries})

add_test(NAME cuda_shim COMMAND shim_tests --gtest_brief=1)
add_test(NAME cuda_shim_finds_a_missing_barrier
  COMMAND faulty_shim_tests --gtest_filter=*.CrossingFormsMatch*)
set_tests_properties(cuda_shim_finds_a_missing_barrier PROPERTIES
  PASS_REGULAR_EXPRESSION "FAILED  \\] On/Ops.CrossingFormsMatch")
add_test(NAME cuda_shim_finds_an_index_off_by_one
  COMMAND faulty_shim_tests --gtest_filter=*.SegmentMeanMatches*)
set_tests_properties(cuda_shim_finds_an_index_off_by_one PROPERTIES
  PASS_REGULAR_EXPRESSION "AddressSanitizer: use-after-poison")
