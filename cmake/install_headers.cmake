# An install script: installs the public headers, and those that they include.
set(pending autograd/launch.h autograd/tape.h autograd/trainer.h cluster/checkpoint.h cluster/ranks.h
  ops/dense.h ops/elementwise.h ops/linear.h ops/open_device.h models/decoder.h
  mapmaking/api.h massmap/api.h massmap/methods/method.h)
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH source_directory)
set(installed "")
while(pending)
  list(POP_FRONT pending header)
  list(APPEND installed ${header})
  cmake_path(GET header PARENT_PATH directory)
  file(INSTALL ${source_directory}/${header} DESTINATION ${CMAKE_INSTALL_PREFIX}/include/skytape/${directory})
  file(STRINGS ${source_directory}/${header} includes REGEX "^#include \"")
  list(TRANSFORM includes REPLACE "^#include \"([^\"]+)\".*" "\\1")
  list(APPEND pending ${includes})
  list(REMOVE_ITEM pending ${installed})
endwhile()
