# A CPack script: copies all runtime dependencies into the tarball, except the C library and MPI,
# which must be the host's. The .deb gets those that are not Debian's, such as a newer GCC's.
cmake_path(SET root NORMALIZE ${CPACK_TEMPORARY_DIRECTORY}/${CPACK_PACKAGING_INSTALL_PREFIX})
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${root}/bin/s3data RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|mvec|dl|pthread|rt|resolv)\\.so")
list(FILTER libraries EXCLUDE REGEX "/libskytape")
if(CPACK_GENERATOR STREQUAL DEB)
  list(FILTER libraries EXCLUDE REGEX "^(/usr)?/lib")
endif()
file(MAKE_DIRECTORY ${root}/lib/skytape ${root}/share/doc/skytape/licences)
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  file(REAL_PATH ${library} file)
  execute_process(COMMAND strip -o ${root}/lib/skytape/${name} ${file} COMMAND_ERROR_IS_FATAL ANY)
  list(APPEND names ${file})
endforeach()

# Their licences, and the font's, if Debian packages installed them.
list(TRANSFORM names REPLACE "^.*/" "*/")
execute_process(COMMAND dpkg-query --search ${names} */DejaVuSans.ttf OUTPUT_VARIABLE owners ERROR_QUIET)
string(REGEX MATCHALL "(^|\n)[^:\n]+" packages "${owners}")
list(TRANSFORM packages STRIP)
foreach(package IN LISTS packages)
  file(COPY_FILE /usr/share/doc/${package}/copyright ${root}/share/doc/skytape/licences/${package}
    RESULT ignored)
endforeach()
