# The rules of `cmake --install` and CPack. Programs find their libraries relative to themselves.
include(CMakePackageConfigHelpers)

set_target_properties(s3data s3train s3infer PROPERTIES
  INSTALL_RPATH "$ORIGIN/../lib;$ORIGIN/../lib/skytape")
set_target_properties(skytape PROPERTIES INSTALL_RPATH "$ORIGIN/skytape")
set_target_properties(skytape s3data s3train s3infer PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
# Unlike a RUNPATH, an RPATH also applies to the dependencies of bundled libraries.
target_link_options(skytape PRIVATE LINKER:--disable-new-dtags)

install(TARGETS s3data s3train s3infer DESTINATION bin)
install(TARGETS skytape EXPORT skytape DESTINATION lib)
if(TARGET skytape-mpi)
  set_target_properties(skytape-mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS skytape-mpi DESTINATION lib/skytape)
endif()
install(SCRIPT cmake/install_headers.cmake)
install(DIRECTORY massmap/networks/weights/ DESTINATION share/skytape/models)
install(FILES README.md CHANGELOG.md LICENSE DESTINATION share/doc/skytape)
install(DIRECTORY docs DESTINATION share/doc/skytape)

install(EXPORT skytape NAMESPACE skytape:: FILE skytape-targets.cmake DESTINATION lib/cmake/skytape)
write_basic_package_version_file(skytape-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/skytape-config.cmake ${PROJECT_BINARY_DIR}/skytape-config-version.cmake
  DESTINATION lib/cmake/skytape)

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_FILE_NAME skytape-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Deep learning for sky maps and lensing mass maps")
set(CPACK_PACKAGE_CONTACT "The Skytape authors")
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/cmake/bundle_libraries.cmake)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "openmpi-bin, libfmt-dev")
include(CPack)
