#include "io/file_format.h"

#include "io/system/byte_stream.h"

namespace skytape {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kAnyOffset = std::string_view::npos;

struct UnsupportedFormat {
  std::size_t offset;
  std::string_view magic, name, remedy;
};

constexpr std::string_view kConvertTable =
    "convert it to FITS with astropy's Table.read(...).write('table.fits'), or pass that table to "
    "the Python package";
constexpr std::string_view kConvertCds =
    "convert it to FITS with astropy's Table.read(..., format='ascii.cds').write('table.fits'), or "
    "pass that table to the Python package";
constexpr std::string_view kLoadInPython =
    "load it in Python, and pass its arrays to the Python package or save them as FITS";

constexpr std::array kUnsupportedFormats = std::to_array<UnsupportedFormat>({
    {0, "\xFF\xFE", "UTF-16 or UTF-32 text", "save it as UTF-8"},
    {0, "\xFE\xFF", "UTF-16 or UTF-32 text", "save it as UTF-8"},
    {0, "PK\3\4", "a zip archive, as .npz and .xlsx files are", "save its content as npy or text"},
    {0, "\xFD\x37zXZ", "compressed with xz", "decompress it with unxz; only gzip is read directly"},
    {0, "BZh", "compressed with bzip2 (bz2)",
     "decompress it with bunzip2; only gzip is read directly"},
    {0, "\x28\xB5\x2F\xFD", "compressed with zstd",
     "decompress it with unzstd; only gzip is read directly"},
    {0, "\x04\x22\x4D\x18", "compressed with lz4",
     "decompress it with unlz4; only gzip is read directly"},
    {0, "\x1F\x9D", "compressed with Unix compress", "decompress it with gunzip"},
    {0, "7z\xBC\xAF", "a 7z archive", "extract it with 7z"},
    {257, "ustar\0"sv, "a tar archive", "extract it with tar -xf"},
    {257, "ustar  \0"sv, "a tar archive", "extract it with tar -xf"},
    {0, "PAR1", "a Parquet table", kConvertTable},
    {0, "ARROW1", "an Arrow (Feather) table", kLoadInPython},
    {0, "#ASDF ", "an ASDF file", kLoadInPython},
    {0, "SQLite format 3", "an SQLite database", "export the table as CSV"},
    {0, "\xD0\xCF\x11\xE0", "an Excel (.xls) workbook", "save the sheet as CSV"},
    {0, "root\0"sv, "a ROOT file", kLoadInPython},
    {0, "CDF\1", "a netCDF-3 file", kLoadInPython},
    {0, "CDF\2", "a netCDF-3 file", kLoadInPython},
    {0, "\x80\4\x95", "a Python pickle", kLoadInPython},
    {0, "\x80\5\x95", "a Python pickle", kLoadInPython},
    {0, "version https://git-lfs", "a Git LFS pointer", "fetch its content with git lfs pull"},
    {kAnyOffset, "<VOTABLE", "a VOTable", kConvertTable},
    {0, "Byte-by-byte ", "a CDS (machine-readable) table", kConvertCds},
    {kAnyOffset, "\nByte-by-byte ", "a CDS (machine-readable) table", kConvertCds},
    {kAnyOffset, "<html", "an HTML page", "download the data again, or convert its table to FITS"},
    {0, "<?xml", "XML, such as a VOTable", kConvertTable},
    {kAnyOffset, "\\begin{tabular}", "a LaTeX table", kConvertTable},
});

}  // namespace

FileFormat detect_format(const std::string& path) {
  constexpr std::size_t kBinaryProbeBytes = 4096;
  const std::string head = ByteStream(path).read(4 * kBinaryProbeBytes);
  const auto has_magic = [&](std::size_t offset, std::string_view magic) {
    if (offset == kAnyOffset) return head.contains(magic);
    return offset < head.size() && std::string_view(head).substr(offset).starts_with(magic);
  };
  if (has_magic(0, "SIMPLE  =")) return FileFormat::kFits;
  if (has_magic(0, "\x93NUMPY")) return FileFormat::kNpy;
  if (has_magic(7, {"\0{", 2})) return FileFormat::kSafetensors;
  for (const std::size_t user_block : {0, 512, 1024, 2048}) {
    if (has_magic(user_block, "\x89HDF\r\n")) return FileFormat::kHdf5;
  }
  for (const auto& [offset, magic, name, remedy] : kUnsupportedFormats) {
    require(!has_magic(offset, magic), "{}: is {}; {}", path, name, remedy);
  }
  require(head.find('\0') >= kBinaryProbeBytes,
          "{}: is not a FITS, HDF5, npy or safetensors file, nor UTF-8 text", path);
  return FileFormat::kText;
}

}  // namespace skytape
