#pragma once

#include <cairo.h>

namespace skytape {

// The plot font is embedded, since cluster nodes seldom have fonts installed.
cairo_font_face_t* get_plot_font();

}  // namespace skytape
