find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS core.cpp inputs.cpp results.cpp)
target_link_libraries(_core PRIVATE skytape_commands)
set_target_properties(_core PROPERTIES UNITY_BUILD ${SKYTAPE_UNITY_BUILD} CXX_VISIBILITY_PRESET hidden)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)

if(SKBUILD)
  set_target_properties(_core PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS _core LIBRARY DESTINATION skytape)
  return()
endif()

# A package that the tests can import from the build directory.
set(package ${CMAKE_CURRENT_BINARY_DIR}/skytape)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/skytape skytape/*.py)
foreach(module IN LISTS modules)
  configure_file(skytape/${module} ${package}/${module} COPYONLY)
endforeach()
