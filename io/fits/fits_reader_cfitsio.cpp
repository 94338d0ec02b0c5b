#include <fitsio.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "io/file_format.h"
#include "io/fits/fits_reader.h"
#include "io/system/byte_stream.h"
#include "io/system/files.h"

namespace skytape {
namespace {

using CardText = std::array<char, FLEN_CARD>;
constexpr int kMaxAxes = 8;

template <class Real>
int read_image_values(fitsfile* file, int type, Index first, std::span<Real> values) {
  Real undefined = std::numeric_limits<Real>::quiet_NaN();
  int any_undefined = 0;
  int status = 0;
  return fits_read_img(file, type, first + 1, std::ssize(values), &undefined, values.data(),
                       &any_undefined, &status);
}

// Reads a logical column, such as a mask, as 0 and 1.
int read_logicals(fitsfile* file, int column, Index first, Index repeat, std::span<double> values) {
  std::vector<char> flags(values.size());
  int any_undefined = 0;
  int status = 0;
  fits_read_col_log(file, column, first / repeat + 1, first % repeat + 1, std::ssize(flags), 0,
                    flags.data(), &any_undefined, &status);
  std::ranges::transform(flags, values.begin(), [](char flag) { return flag != 0 ? 1.0 : 0.0; });
  return status;
}

// CFITSIO represents an image as the second column of a table.
std::optional<StoredNumbers> find_stored_numbers(fitsfile* file, int column) {
  constexpr LONGLONG kNoNull = 1234554321;
  using enum NumberType::Kind;
  CardText driver{};
  int status = 0;
  fits_url_type(file, driver.data(), &status);
  const FITSfile& hdu = *file->Fptr;
  if (driver.data() != std::string_view("file://") || hdu.hdutype == ASCII_TBL ||
      hdu.compressimg != 0) {
    return std::nullopt;
  }
  const tcolumn& field = hdu.tableptr[column - 1];
  const bool is_image = hdu.hdutype == IMAGE_HDU;
  if (field.tscale != 1 || field.tzero != 0 || field.tnull != kNoNull ||
      (!is_image && field.trepeat != 1)) {
    return std::nullopt;
  }
  for (const auto& [code, type] : {std::pair(TBYTE, NumberType{kUnsigned, 1, true}),
                                   {TSHORT, {kSigned, 2, true}},
                                   {TLONG, {kSigned, 4, true}},
                                   {TLONGLONG, {kSigned, 8, true}},
                                   {TFLOAT, {kFloat, 4, true}},
                                   {TDOUBLE, {kFloat, 8, true}}}) {
    if (code != field.tdatatype) continue;
    return StoredNumbers{hdu.datastart + field.tbcol, is_image ? type.bytes : hdu.rowlength, type};
  }
  return std::nullopt;
}

// `raw_value` is the card's unparsed value. A long string continues in CONTINUE cards.
Value parse_card_value(fitsfile* file, const char* keyword, const std::string& raw_value) {
  if (raw_value == "T" || raw_value == "F") return raw_value == "T";
  if (const auto integer = parse_number<Index>(raw_value)) return *integer;
  if (const auto real = parse_fits_real(raw_value)) return *real;
  char* text = nullptr;
  int status = 0;
  if (fits_read_key_longstr(file, keyword, &text, nullptr, &status) != 0) return raw_value;
  const std::string full_text = text;
  fits_free_memory(text, &status);
  return full_text;
}

// CFITSIO would decompress in memory, stop after the first gzip member, and choose the method by
// any ".Z" in the path. Returns null if the file is not gzipped.
TemporaryFile decompress_to_temporary(const std::string& path) {
  constexpr Index kChunkBytes = 1 << 20;
  ByteStream stream(path);
  if (!stream.is_compressed() || detect_format(path) != FileFormat::kFits) {
    return {nullptr, nullptr};
  }
  TemporaryFile copy = open_temporary_file();
  bool is_written = copy != nullptr;
  for (std::string chunk; is_written && !(chunk = stream.read(kChunkBytes)).empty();) {
    is_written = std::fwrite(chunk.data(), 1, chunk.size(), copy.get()) == chunk.size();
  }
  require(is_written && std::fflush(copy.get()) == 0,
          "{}: is gzipped, and TMPDIR has insufficient space to decompress it", path);
  return copy;
}

}  // namespace

struct FitsReader::Handle {
  ~Handle() {
    int status = 0;
    if (file != nullptr) fits_close_file(file, &status);
  }

  fitsfile* file = nullptr;
};

FitsReader::FitsReader(std::string path)
    : path_(std::move(path)),
      copy_(decompress_to_temporary(path_)),
      handle_(std::make_unique<Handle>()) {
  int status = 0;
  // Given an absolute path, fits_open_diskfile does not parse the extended file name syntax.
  fits_open_diskfile(&handle_->file, get_stored_path().c_str(), READONLY, &status);
  if (status != 0) detect_format(path_);  // throws a specific error for a known format
  require(status == 0, "{}: is not a FITS file, or is truncated inside its first header", path_);
  list_hdus();
  select_hdu(0);
}

FitsReader::~FitsReader() = default;

// Throws InputError if a header declares more data than the file holds.
void FitsReader::list_hdus() {
  constexpr LONGLONG kBlockBytes = 2880;
  fitsfile* file = handle_->file;
  const LONGLONG file_size = file->Fptr->logfilesize;  // after any decompression
  for (int number = 1;; ++number) {
    int status = 0;
    LONGLONG end = 0;
    fits_get_hduaddrll(file, nullptr, nullptr, &end, &status);
    check_status(status);
    require(end >= 0 && end <= file_size,
            "{}: is truncated: its headers declare {} bytes, but it has {}", path_, end, file_size);
    hdus_.push_back(describe_current_hdu());
    if (end == file_size) return;
    check_table_dimensions(end, number);
    fits_movabs_hdu(file, number + 1, nullptr, &status);
    require(status == 0 || file_size % kBlockBytes == 0,
            "{}: is truncated inside the header of HDU {}", path_, number);
    if (status == END_OF_FILE) return;  // blank blocks may follow the last HDU
    check_status(status);
  }
}

void FitsReader::move_to_hdu(Index number) const {
  int status = 0;
  check_status(fits_movabs_hdu(handle_->file, static_cast<int>(number) + 1, nullptr, &status));
}

std::optional<std::string> FitsReader::read_keyword(const std::string& name) const {
  CardText value{};
  int status = 0;
  fits_read_key(handle_->file, TSTRING, name.c_str(), value.data(), nullptr, &status);
  if (status != 0 || value[0] == '\0') return std::nullopt;
  return value.data();
}

std::string FitsReader::read_card_comment(const std::string& name) const {
  CardText value{};
  CardText text{};
  int status = 0;
  fits_read_keyword(handle_->file, name.c_str(), value.data(), text.data(), &status);
  return text.data();
}

Record FitsReader::read_keywords() const {
  Record record;
  int status = 0;
  int count = 0;
  fits_get_hdrspace(handle_->file, &count, nullptr, &status);
  for (int i = 1; i <= count; ++i) {
    CardText card{};
    CardText name{};
    CardText value{};
    fits_read_record(handle_->file, i, card.data(), &status);
    fits_read_keyn(handle_->file, i, name.data(), value.data(), nullptr, &status);
    if (is_wcs_keyword(name.data())) check_status(status);
    if (std::exchange(status, 0) != 0) continue;  // a malformed card that is not needed
    const int kind = fits_get_keyclass(card.data());
    if (kind < TYP_UNIT_KEY || kind == TYP_COMM_KEY || kind == TYP_CONT_KEY || value[0] == '\0') {
      continue;
    }
    if (name.data() != std::string_view("LONGSTRN")) {
      record.emplace_back(name.data(), parse_card_value(handle_->file, name.data(), value.data()));
    }
  }
  return record;
}

void FitsReader::read_pixels(Index first, std::span<float> values) const {
  check_status(read_image_values(handle_->file, TFLOAT, first, values));
}

void FitsReader::read_pixels(Index first, std::span<double> values) const {
  check_status(read_image_values(handle_->file, TDOUBLE, first, values));
}

Index FitsReader::get_column_size(int column) const {
  require(read_keyword("ZTABLE") != "T", "{}: is a tile-compressed table; unpack it with funpack",
          path_);
  const auto repeat = count_numbers_in_row(column);
  require(repeat.has_value(), "{}: column {} does not hold real numbers", path_,
          get_column_name(column));
  return hdu().row_count * repeat.value_or(0);
}

void FitsReader::read_column(int column, Index first, std::span<double> values) const {
  if (values.empty()) return;
  const Index repeat = count_numbers_in_row(column).value_or(1);
  if (handle_->file->Fptr->tableptr[column - 1].tdatatype == TLOGICAL) {
    return check_status(read_logicals(handle_->file, column, first, repeat, values));
  }
  double undefined = std::numeric_limits<double>::quiet_NaN();
  int any_undefined = 0;
  int status = 0;
  fits_read_col(handle_->file, TDOUBLE, column, first / repeat + 1, first % repeat + 1,
                std::ssize(values), &undefined, values.data(), &any_undefined, &status);
  check_status(status);
}

std::string FitsReader::get_stored_path() const {
  return copy_ ? get_descriptor_path(fileno(copy_.get()))
               : std::filesystem::absolute(path_).string();
}
std::optional<StoredNumbers> FitsReader::find_stored_pixels() const {
  return find_stored_numbers(handle_->file, 2);
}
std::optional<StoredNumbers> FitsReader::find_stored_column(int column) const {
  return find_stored_numbers(handle_->file, column);
}

void FitsReader::check_status(int status) const {
  if (status == 0) return;
  CardText cause{};
  fits_get_errstatus(status, cause.data());
  reject("{}: cannot be read as FITS: {}{}", path_, cause.data(),
         status == DATA_DECOMPRESSION_ERR ? "; try unpacking it with funpack or astropy" : "");
}

// If a table's NAXIS1 or NAXIS2 is invalid, CFITSIO 4.2 continues with uninitialised sizes, and
// may exhaust the memory.
void FitsReader::check_table_dimensions(Index header_start, int number) const {
  constexpr Index kCardBytes = 80;
  std::ifstream file(get_stored_path(), std::ios::binary);
  file.seekg(header_start + 3 * kCardBytes);
  for (const char* name : {"NAXIS1", "NAXIS2"}) {
    CardText card{};
    CardText value{};
    int status = 0;
    if (!file.read(card.data(), kCardBytes) || !std::string_view(card).starts_with("NAXIS")) return;
    fits_parse_value(card.data(), value.data(), nullptr, &status);
    require(parse_number<Index>(value.data()).value_or(-1) >= 0,
            "{}: {} of HDU {} must be a non-negative integer", path_, name, number);
  }
}

FitsReader::Hdu FitsReader::describe_current_hdu() const {
  fitsfile* file = handle_->file;
  int status = 0;
  int type = 0;
  fits_get_hdu_type(file, &type, &status);
  FitsReader::Hdu hdu{.name = read_keyword("EXTNAME").value_or(""), .is_table = type != IMAGE_HDU};
  int count = 0;
  if (hdu.is_table) {
    LONGLONG row_count = 0;
    fits_get_num_rowsll(file, &row_count, &status);
    fits_get_num_cols(file, &count, &status);
    hdu.row_count = row_count;
    for (int i = 1; i <= count; ++i) {
      hdu.columns.push_back(read_keyword(fmt::format("TTYPE{}", i)).value_or(""));
    }
  } else {
    std::array<LONGLONG, kMaxAxes> axes{};
    fits_get_img_paramll(file, kMaxAxes, nullptr, &count, axes.data(), &status);
    hdu.axes.assign(axes.begin(), axes.begin() + std::min(count, kMaxAxes));
  }
  check_status(status);
  return hdu;
}

std::optional<Index> FitsReader::count_numbers_in_row(int column) const {
  int type = 0;
  LONGLONG repeat = 0;
  LONGLONG width = 0;  // of an ASCII table's column, CFITSIO writes it even to a null pointer
  int status = 0;
  check_status(fits_get_coltypell(handle_->file, column, &type, &repeat, &width, &status));
  const bool is_real =
      type > 0 && type != TSTRING && type != TBIT && type != TCOMPLEX && type != TDBLCOMPLEX;
  return is_real ? std::optional(repeat) : std::nullopt;
}

std::optional<double> parse_fits_real(std::string text) {
  std::ranges::replace(text, 'D', 'E');  // Fortran's exponent
  return parse_number<double>(text);
}

bool is_sip_keyword(const std::string& name) {
  const auto tokens = split(name, "_");
  if (tokens.size() < 2 || !std::ranges::contains(split("A B AP BP", " "), tokens[0])) return false;
  if (tokens.size() == 2) return tokens[1] == "ORDER" || tokens[1] == "DMAX";
  return tokens.size() == 3 && parse_number<int>(tokens[1]) && parse_number<int>(tokens[2]);
}

bool is_wcs_keyword(const std::string& name) {
  std::string card = fmt::format("{:<8}= ", name);
  const int kind = fits_get_keyclass(card.data());
  return kind == TYP_WCS_KEY || kind == TYP_REFSYS_KEY || is_sip_keyword(name);
}

}  // namespace skytape
