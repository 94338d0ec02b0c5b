#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/record.h"
#include "io/cube.h"
#include "io/system/files.h"
#include "io/system/shared_file.h"

namespace skytape {

// Reads a FITS file, one selected HDU at a time. Names match in any letter case,
// and every error is an InputError that names the file.
class FitsReader {
 public:
  struct Hdu {
    std::string name;
    bool is_table = false;
    std::vector<Index> axes;  // of an image, fastest first
    std::vector<std::string> columns;
    Index row_count = 0;
  };

  explicit FitsReader(std::string path);
  FitsReader(const FitsReader&) = delete;
  FitsReader& operator=(const FitsReader&) = delete;
  ~FitsReader();

  const std::string& path() const { return path_; }
  const std::vector<Hdu>& hdus() const { return hdus_; }
  const Hdu& hdu() const { return hdus_[selected_]; }

  // Lists the HDUs, for error messages.
  std::string describe_contents() const;

  void select_hdu(Index number);  // the primary one is 0

  // Each returns whether an HDU matched. An empty `name` selects the first of its type, and a
  // number selects that HDU.
  bool select_image(const std::string& name = {});
  bool select_table(const std::string& name = {});
  // The first table that has a column by one of these names.
  bool select_table_by_column(const std::vector<std::string>& column_names);
  // The first table that has one of these keywords.
  bool select_table_by_keyword(const std::vector<std::string>& keywords);

  // From the selected header, falling back to the primary one.
  std::optional<std::string> read_text(const std::string& keyword) const;
  std::optional<double> read_number(const std::string& keyword) const;
  std::string read_comment(const std::string& keyword) const;

  // The selected header's keywords, without those that describe the data's layout.
  Record read_keywords() const;

  // World coordinates for the first two axes, from the selected header or else the primary one.
  Record read_wcs() const;

  // Undefined values are NaN.
  Cube read_image() const;
  void read_pixels(Index first, std::span<float> values) const;
  void read_pixels(Index first, std::span<double> values) const;

  // Columns count from 1, as in the keywords TTYPEn and TUNITn.
  std::optional<int> find_column(const std::vector<std::string>& names) const;
  const std::string& get_column_name(int column) const { return hdu().columns[column - 1]; }
  std::string get_column_unit(int column) const;
  Index get_column_size(int column) const;  // rows times values in a row

  // Reads from element `first`, continuing across rows. Undefined values are NaN.
  void read_column(int column, Index first, std::span<double> values) const;

  // The location for direct reads; std::nullopt for compressed, scaled, nullable or vector data.
  std::string get_stored_path() const;
  std::optional<StoredNumbers> find_stored_pixels() const;
  std::optional<StoredNumbers> find_stored_column(int column) const;

 private:
  struct Handle;

  // These call CFITSIO on its current HDU.
  void list_hdus();
  Hdu describe_current_hdu() const;
  void move_to_hdu(Index number) const;
  std::optional<std::string> read_keyword(const std::string& name) const;
  std::string read_card_comment(const std::string& name) const;
  std::optional<Index> count_numbers_in_row(int column) const;
  void check_table_dimensions(Index header_start, int number) const;
  void check_status(int status) const;

  bool select_by_name(const std::string& name, bool is_table);
  template <class Predicate>
  bool select_if(const Predicate& matches);
  template <class Read>
  auto read_with_fallback(const std::string& keyword, const Read& read) const;

  std::string path_;
  TemporaryFile copy_;  // of a gzipped file, inflated
  std::unique_ptr<Handle> handle_;
  std::vector<Hdu> hdus_;
  Index selected_ = 0;
};

std::optional<double> parse_fits_real(std::string text);
bool is_sip_keyword(const std::string& name);  // a term of the SIP distortion polynomials
bool is_wcs_keyword(const std::string& name);

// The world coordinate keywords of a header's first two axes.
Record select_wcs_keywords(Record header);

}  // namespace skytape
