# The op tests are compiled once. Each program that links them lists the devices they run on.
file(GLOB op_test_sources CONFIGURE_DEPENDS *_test.cpp)
add_library(skytape_op_tests OBJECT ${op_test_sources} op_checks.cpp allocation_count.cpp)
target_link_libraries(skytape_op_tests PUBLIC skytape_models GTest::gtest PkgConfig::HWY)
target_compile_options(skytape_op_tests PRIVATE -O1)
set_target_properties(skytape_op_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(allocation_count.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(runtime_tests platforms.cpp)
target_link_libraries(runtime_tests PRIVATE skytape_op_tests GTest::gtest_main)
add_test(NAME runtime COMMAND runtime_tests --gtest_brief=1)
# The tests use three threads, which must not spin on fewer cores.
set_tests_properties(runtime PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)

if(SKYTAPE_CUDA)
  add_subdirectory(../shim ${PROJECT_BINARY_DIR}/tests/shim)
endif()
