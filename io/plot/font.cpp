#include "io/plot/font.h"

#include <cairo-ft.h>

#include <stdexcept>

#include "base/embed.h"

SKYTAPE_EMBED(font_file, SKYTAPE_FONT)

namespace skytape {

cairo_font_face_t* get_plot_font() {
  static FT_Library library = nullptr;
  static cairo_font_face_t* const font = [] {
    FT_Face face = nullptr;
    if (FT_Init_FreeType(&library) != 0 ||
        FT_New_Memory_Face(library, reinterpret_cast<const FT_Byte*>(font_file().data()),
                           std::ssize(font_file()), 0, &face) != 0) {
      throw std::runtime_error("the built-in font cannot be read");
    }
    return cairo_ft_font_face_create_for_ft_face(face, 0);
  }();
  return font;
}

}  // namespace skytape
