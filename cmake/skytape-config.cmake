# For find_package(skytape). It defines the target skytape::skytape.
include(CMakeFindDependencyMacro)
find_dependency(fmt)
find_dependency(OpenMP)

include(${CMAKE_CURRENT_LIST_DIR}/skytape-targets.cmake)
