#include "io/cube.h"

#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "io/system/free_memory.h"

namespace skytape {

Cube allocate_cube(std::vector<Index> axes, const std::string& source) {
  while (axes.size() > 3 && axes.back() == 1) axes.pop_back();
  require((axes.size() == 2 || axes.size() == 3) && std::ranges::min(axes) > 0,
          "{} is {}, but a map or a cube of maps is expected", source, join(axes, " x "));
  require_memory(std::accumulate(axes.begin(), axes.end(), 4.0, std::multiplies<double>()), source,
                 "reading it");
  Cube cube = Cube::zeros(axes.size() == 3 ? axes[2] : 1, axes[1], axes[0]);
  cube.is_stacked = axes.size() == 3;
  return cube;
}

}  // namespace skytape
