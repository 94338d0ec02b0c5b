#include "io/hdf5/hdf5_reader.h"

#include <hdf5.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <functional>
#include <mutex>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "io/system/files.h"
#include "io/system/free_memory.h"

namespace skytape {

// An RAII handle for any HDF5 identifier. A failed HDF5 call yields an invalid one.
class Hdf5Id {
 public:
  explicit Hdf5Id(hid_t id) : id_(id) {}
  Hdf5Id(Hdf5Id&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  ~Hdf5Id() {
    if (is_valid()) H5Idec_ref(id_);
  }
  operator hid_t() const { return id_; }
  bool is_valid() const { return id_ >= 0; }

 private:
  hid_t id_;
};

namespace {

// Most HDF5 builds are not thread-safe, and automatic error printing must be disabled per thread.
std::unique_lock<std::mutex> lock_library() {
  static std::mutex mutex;
  std::unique_lock lock(mutex);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  return lock;
}

// Reading needs no lock, and flock fails on many Lustre and NFS mounts.
Hdf5Id make_unlocked_file_access() {
  Hdf5Id access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_file_locking(access, /*use_file_locking=*/false, /*ignore_when_disabled=*/true);
  return access;
}

// The target of an external link does not inherit its parent's locking mode in HDF5 1.10.
Hdf5Id make_unlocked_access() {
  Hdf5Id access(H5Pcreate(H5P_DATASET_ACCESS));
  H5Pset_elink_fapl(access, make_unlocked_file_access());
  return access;
}

// It serves for links and datasets. Making it takes longer than opening an object.
hid_t get_unlocked_access() {
  static const Hdf5Id access = make_unlocked_access();
  return access;
}

std::string get_last_error() {
  std::string cause;
  const auto store_innermost = [](unsigned depth, const H5E_error2_t* error, void* text) {
    if (depth == 0) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, store_innermost, &cause);
  return cause;
}

// A callback for HDF5's iterations over links and over attributes.
template <class Info>
herr_t collect_name(hid_t /*parent*/, const char* name, const Info* /*info*/, void* names) {
  static_cast<std::vector<std::string>*>(names)->emplace_back(name);
  return 0;
}

NumberType get_number_type(hid_t type) {
  const H5T_class_t kind = H5Tget_class(type);
  if (kind == H5T_ENUM) return get_number_type(Hdf5Id(H5Tget_super(type)));  // h5py's booleans
  const auto bytes = static_cast<Index>(H5Tget_size(type));
  const bool has_no_padding = H5Tget_precision(type) == 8 * H5Tget_size(type);
  if ((kind != H5T_FLOAT && kind != H5T_INTEGER) || !has_no_padding) return {};
  const bool big_endian = H5Tget_order(type) == H5T_ORDER_BE;
  using enum NumberType::Kind;
  if (kind == H5T_INTEGER) {
    return {H5Tget_sign(type) == H5T_SGN_NONE ? kUnsigned : kSigned, bytes, big_endian};
  }
  const std::size_t ieee_bias = bytes == 2 ? 15 : (bytes == 4 ? 127 : 1023);
  return H5Tget_ebias(type) == ieee_bias ? NumberType{kFloat, bytes, big_endian} : NumberType();
}

// The stored type without its non-numeric members. Reading it needs no conversion, which matters
// because HDF5 converts half floats and other byte orders bit by bit.
Hdf5Id make_numeric_type(hid_t stored, std::vector<Hdf5Reader::Field>& fields) {
  if (H5Tget_class(stored) != H5T_COMPOUND) {
    fields.push_back({"", get_number_type(stored)});
    return Hdf5Id(H5Tcopy(stored));
  }
  Hdf5Id numeric_type(H5Tcreate(H5T_COMPOUND, H5Tget_size(stored)));
  for (int i = 0; i < H5Tget_nmembers(stored); ++i) {
    const Hdf5Id member(H5Tget_member_type(stored, i));
    const std::unique_ptr<char, herr_t (*)(void*)> name(H5Tget_member_name(stored, i),
                                                        H5free_memory);
    const std::size_t offset = H5Tget_member_offset(stored, i);
    fields.push_back({name.get(), get_number_type(member), static_cast<Index>(offset)});
    if (fields.back().type.is_supported()) H5Tinsert(numeric_type, name.get(), offset, member);
  }
  return numeric_type;
}

std::vector<hsize_t> get_dimensions(hid_t space) {
  std::vector<hsize_t> dimensions(std::max(H5Sget_simple_extent_ndims(space), 0));
  H5Sget_simple_extent_dims(space, dimensions.data(), nullptr);
  return dimensions;
}

// The element count of the chunks that one first-axis index spans, capped. Zero if uncompressed.
Index choose_cache_size(hid_t layout, const std::vector<hsize_t>& dimensions) {
  constexpr double kMaxElements = 1 << 28;
  std::vector<hsize_t> chunk(dimensions.size());
  const auto axis_count = static_cast<int>(dimensions.size());
  if (H5Pget_nfilters(layout) <= 0 ||
      H5Pget_chunk(layout, axis_count, chunk.data()) != axis_count) {
    return 0;
  }
  double chunk_size = 1;
  double slab_size = 1;
  for (int axis = 0; axis < axis_count; ++axis) {
    chunk_size *= static_cast<double>(chunk[axis]);
    slab_size *= static_cast<double>(chunk[axis] + (axis > 0 ? dimensions[axis] : 0));
  }
  return static_cast<Index>(std::max(chunk_size, std::min(slab_size, kMaxElements)));
}

double read_attribute(hid_t dataset, const char* name, double default_value) {
  if (H5Aexists(dataset, name) <= 0) return default_value;
  const Hdf5Id attribute(H5Aopen(dataset, name, H5P_DEFAULT));
  double value = NAN;
  if (H5Sget_simple_extent_npoints(Hdf5Id(H5Aget_space(attribute))) == 1) {
    H5Aread(attribute, H5T_NATIVE_DOUBLE, &value);
  }
  return value;
}

Hdf5Reader::Dataset describe_dataset(hid_t dataset, std::string name) {
  const Hdf5Id type(H5Dget_type(dataset));
  const auto bytes = static_cast<Index>(H5Tget_size(type));
  const std::vector<hsize_t> dimensions = get_dimensions(Hdf5Id(H5Dget_space(dataset)));
  Hdf5Reader::Dataset description{
      .name = std::move(name),
      .shape = {dimensions.begin(), dimensions.end()},
      .element_bytes = bytes,
      .chunk_bytes = bytes * choose_cache_size(Hdf5Id(H5Dget_create_plist(dataset)), dimensions)};
  make_numeric_type(type, description.fields);
  if (read_attribute(dataset, "scale_factor", 1) != 1 ||
      read_attribute(dataset, "add_offset", 0) != 0) {
    description.fields = {{}};  // netCDF-style packed values are unsupported
  }
  return description;
}

// get(buffer, size) is an HDF5 call that writes a name, or returns its length for a null buffer.
template <class Get>
std::string query_name(const Get& get) {
  std::string name(std::max<ssize_t>(get(nullptr, 0), 0), '\0');
  get(name.data(), name.size() + 1);
  return name;
}

struct VirtualSource {
  std::string file, dataset;
  std::array<std::filesystem::path, 3> search_paths;  // where HDF5 looks for the file
};

std::vector<VirtualSource> list_virtual_sources(hid_t dataset) {
  namespace fs = std::filesystem;
  const Hdf5Id layout(H5Dget_create_plist(dataset));
  std::size_t count = 0;
  if (H5Pget_layout(layout) == H5D_VIRTUAL) H5Pget_virtual_count(layout, &count);
  std::vector<VirtualSource> sources;
  for (std::size_t i = 0; i < count; ++i) {
    const fs::path parent_file = query_name(std::bind_front(H5Fget_name, dataset));
    const fs::path file = query_name(std::bind_front(H5Pget_virtual_filename, hid_t{layout}, i));
    sources.push_back({file,
                       query_name(std::bind_front(H5Pget_virtual_dsetname, hid_t{layout}, i)),
                       {file == "." ? parent_file : parent_file.parent_path() / file, file,
                        parent_file.parent_path() / file.filename()}});
  }
  return sources;
}

// A virtual dataset reads as zeros where a source is missing. Returns the first such source.
std::optional<std::string> find_missing_source(hid_t dataset) {
  // The access properties that HDF5 will open the sources with.
  const Hdf5Id access(H5Fget_access_plist(Hdf5Id(H5Iget_file_id(dataset))));
  for (const VirtualSource& source : list_virtual_sources(dataset)) {
    const auto has_dataset = [&](const std::filesystem::path& path) {
      const Hdf5Id file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access));
      return Hdf5Id(H5Dopen2(file, source.dataset.c_str(), H5P_DEFAULT)).is_valid();
    };
    if (std::ranges::none_of(source.search_paths, has_dataset)) {
      return fmt::format("{} in {}", source.dataset, source.file);
    }
  }
  return std::nullopt;
}

// read(buffer) reads all the strings in their stored type.
template <class Read>
std::vector<std::string> decode_strings(hid_t type, hid_t space, const Read& read) {
  const auto count = static_cast<std::size_t>(H5Sget_simple_extent_npoints(space));
  std::vector<std::string> strings;
  if (H5Tget_class(type) != H5T_STRING) return strings;
  if (H5Tis_variable_str(type) > 0) {
    std::vector<char*> pointers(count);
    if (read(pointers.data()) < 0) return strings;
    for (char* pointer : pointers) {
      strings.emplace_back(pointer == nullptr ? "" : pointer);
      H5free_memory(pointer);
    }
    return strings;
  }
  const std::size_t size = H5Tget_size(type);
  std::string bytes(count * size, '\0');
  if (read(bytes.data()) < 0) return strings;
  for (std::size_t i = 0; i < count; ++i) {
    strings.emplace_back(bytes.substr(i * size, size).c_str());
  }
  return strings;
}

// Invalid if the dataset has no such member.
Hdf5Id get_member_type(hid_t dataset, const std::string& member) {
  const Hdf5Id compound(H5Dget_type(dataset));
  const int index =
      H5Tget_class(compound) == H5T_COMPOUND ? H5Tget_member_index(compound, member.c_str()) : -1;
  return Hdf5Id(index < 0 ? H5I_INVALID_HID : H5Tget_member_type(compound, index));
}

herr_t read_member(hid_t dataset, const std::string& member, hid_t type, void* buffer) {
  const Hdf5Id compound(H5Tcreate(H5T_COMPOUND, H5Tget_size(type)));
  H5Tinsert(compound, member.c_str(), 0, type);
  // HDF5 clears its conversion buffers for each read, and by default they take 2 MiB.
  const Hdf5Id transfer(H5Pcreate(H5P_DATASET_XFER));
  H5Pset_buffer(transfer, 8 * (H5Tget_size(Hdf5Id(H5Dget_type(dataset))) + H5Tget_size(type)),
                nullptr, nullptr);
  return H5Dread(dataset, compound, H5S_ALL, H5S_ALL, transfer, buffer);
}

}  // namespace

struct Hdf5Reader::Handles {
  struct OpenDataset {
    Hdf5Id dataset, memory_type;
  };

  // A compressed chunk is decompressed whole, so it is cached. For an uncompressed one the cache is
  // disabled, so that HDF5 reads only the requested range.
  const OpenDataset& open(const Dataset& description, const std::string& path) {
    constexpr std::size_t kCacheSlots = 10007;
    constexpr Index kCacheBytes = 64 << 20;
    constexpr std::size_t kMaxOpenDatasets = 16;
    if (const auto found = datasets.find(description.name); found != datasets.end()) {
      return found->second;
    }
    if (datasets.size() == kMaxOpenDatasets) datasets.clear();
    const Hdf5Id access = make_unlocked_access();
    H5Pset_chunk_cache(access, kCacheSlots,
                       description.is_compressed() ? kCacheBytes + description.chunk_bytes : 0, 1);
    Hdf5Id dataset(H5Dopen2(file, description.name.c_str(), access));
    if (const auto source = find_missing_source(dataset)) {
      reject(
          "{}: {} is a virtual dataset, and {} cannot be opened; if it exists but cannot be "
          "locked, set HDF5_USE_FILE_LOCKING=FALSE",
          path, description.name, *source);
    }
    std::vector<Field> fields;
    Hdf5Id type = make_numeric_type(Hdf5Id(H5Dget_type(dataset)), fields);
    return datasets.emplace(description.name, OpenDataset{std::move(dataset), std::move(type)})
        .first->second;
  }

  Hdf5Id file;
  std::map<std::string, OpenDataset> datasets;
};

Hdf5Reader::Hdf5Reader(std::string path) : path_(std::move(path)) {
  require_readable(path_);
  const auto lock = lock_library();
  const Hdf5Id access = make_unlocked_file_access();  // releasing it would clear the error stack
  Hdf5Id file(H5Fopen(path_.c_str(), H5F_ACC_RDONLY, access));
  if (!file.is_valid()) reject("{}: cannot be read as HDF5: {}", path_, get_last_error());
  handles_ = std::make_unique<Handles>(Handles{std::move(file), {}});
  try {
    list_datasets("", 0);
  } catch (...) {
    handles_.reset();  // under the lock
    throw;
  }
}

Hdf5Reader::~Hdf5Reader() {
  const auto lock = lock_library();
  handles_.reset();
}

// Unlike H5Lvisit, follows soft and external links, which the DES catalogues use.
void Hdf5Reader::list_datasets(const std::string& group, int depth) {
  constexpr int kMaxDepth = 6;  // links can form a loop
  std::vector<std::string> names;
  const hid_t access = get_unlocked_access();
  if (H5Literate_by_name(handles_->file, ("/" + group).c_str(), H5_INDEX_NAME, H5_ITER_INC, nullptr,
                         collect_name<H5L_info_t>, &names, access) < 0) {
    reject("{}: cannot be read as HDF5: {}", path_, get_last_error());
  }
  for (const std::string& leaf : names) {
    const std::string name = group + leaf;
    const Hdf5Id object(H5Oopen(handles_->file, name.c_str(), access));
    if (!object.is_valid()) {
      broken_links_.push_back(name);
    } else if (H5Iget_type(object) == H5I_GROUP && depth < kMaxDepth) {
      list_datasets(name + "/", depth + 1);
    } else if (H5Iget_type(object) == H5I_DATASET) {
      Dataset dataset = describe_dataset(object, name);
      const haddr_t address = H5Dget_offset(object);
      if (address != HADDR_UNDEF && H5Dget_storage_size(object) > 0 &&
          query_name(std::bind_front(H5Fget_name, hid_t{object})) == path_) {
        dataset.file_offset = static_cast<Index>(address);
      }
      if (!dataset.fields.empty() && !dataset.shape.empty() && !name.ends_with("_column_meta__")) {
        datasets_.push_back(std::move(dataset));
      }
    }
  }
}

const Hdf5Reader::Dataset* Hdf5Reader::find_dataset(const std::string& name) const {
  const auto found = std::ranges::find(datasets_, name, &Dataset::name);
  return found == datasets_.end() ? nullptr : &*found;
}

const Hdf5Reader::Dataset& Hdf5Reader::get_array(const std::string& name,
                                                 const std::vector<Index>& shape) const {
  const Dataset* dataset = find_dataset(name);
  if (dataset == nullptr) {
    reject("{}: has no dataset {}, but holds {}", path_, name, describe_contents());
  }
  require(!dataset->is_compound() && dataset->fields[0].type.is_supported(),
          "{}: {} does not hold plain numbers", path_, name);
  if (!std::ranges::equal(dataset->shape, shape, [](Index actual, Index expected) {
        return expected == kAnySize || actual == expected;
      })) {
    const auto format_size = [](Index size) {
      return size == kAnySize ? "N" : std::to_string(size);
    };
    reject("{}: {} has the shape {}, but {} is expected", path_, name, join(dataset->shape, " x "),
           join(shape | std::views::transform(format_size), " x "));
  }
  return *dataset;
}

std::set<std::string> Hdf5Reader::list_data_files() const {
  const auto lock = lock_library();
  const hid_t access = get_unlocked_access();
  std::set<std::string> paths;
  for (const Dataset& description : datasets_) {
    const Hdf5Id dataset(H5Oopen(handles_->file, description.name.c_str(), access));
    paths.insert(query_name(std::bind_front(H5Fget_name, hid_t{dataset})));
    for (const VirtualSource& source : list_virtual_sources(dataset)) {
      paths.insert(source.search_paths.begin(), source.search_paths.end());
    }
  }
  return paths;
}

std::string Hdf5Reader::describe_contents() const {
  std::vector<std::string> parts;
  for (const Dataset& dataset : datasets_) {
    const std::vector fields(std::from_range, std::views::transform(dataset.fields, &Field::name));
    const char* note = dataset.fields[0].type.is_supported() ? "" : ", not plain numbers";
    parts.push_back(fmt::format(
        "{} ({})", dataset.name,
        dataset.is_compound() ? abbreviate_list(fields) : join(dataset.shape, " x ") + note));
  }
  for (const std::string& link : broken_links_) parts.push_back("the broken link " + link);
  return parts.empty() ? "no arrays of numbers" : abbreviate_list(parts);
}

std::map<std::string, std::string> Hdf5Reader::read_attributes(const std::string& object) const {
  const auto lock = lock_library();
  const Hdf5Id owner(H5Oopen(handles_->file, object.c_str(), get_unlocked_access()));
  if (!owner.is_valid()) return {};
  std::vector<std::string> names;
  H5Aiterate2(owner, H5_INDEX_NAME, H5_ITER_INC, nullptr, collect_name<H5A_info_t>, &names);
  std::map<std::string, std::string> values;
  for (const std::string& name : names) {
    const Hdf5Id attribute(H5Aopen(owner, name.c_str(), H5P_DEFAULT));
    const Hdf5Id type(H5Aget_type(attribute));
    const Hdf5Id space(H5Aget_space(attribute));
    if (H5Sget_simple_extent_npoints(space) != 1) continue;
    double number = 0;
    if (get_number_type(type).is_supported() &&
        H5Aread(attribute, H5T_NATIVE_DOUBLE, &number) >= 0) {
      values[to_lower_case(name)] = fmt::format("{}", number);
    }
    for (const std::string& text : decode_strings(
             type, space, [&](void* buffer) { return H5Aread(attribute, type, buffer); })) {
      values[to_lower_case(name)] = text;
    }
  }
  return values;
}

double Hdf5Reader::read_number_attribute(const std::string& object, const std::string& name) const {
  const double value = parse_number<double>(read_attributes(object)[name]).value_or(NAN);
  require(std::isfinite(value), "{}: {} lacks the numeric attribute {}", path_, object, name);
  return value;
}

void Hdf5Reader::read(const Dataset& dataset, Index first, Index count, char* bytes) const {
  std::vector<Index> start(dataset.shape.size());
  std::vector<Index> shape = dataset.shape;
  start[0] = first;
  shape[0] = count;
  read_hyperslab(dataset, start, shape, bytes);
}

void Hdf5Reader::read_elements(const Dataset& dataset, Index first, Index count,
                               char* bytes) const {
  const Index row_size =
      std::ranges::fold_left(dataset.shape | std::views::drop(1), Index{1}, std::multiplies());
  if (first % row_size == 0 && count % row_size == 0) {
    return read(dataset, first / row_size, count / row_size, bytes);
  }
  read_hyperslab(dataset, {first / row_size, first % row_size}, {1, count}, bytes);
}

std::vector<double> Hdf5Reader::read_numbers(const Dataset& dataset) const {
  const double count = std::ranges::fold_left(dataset.shape, 1.0, std::multiplies());
  require_memory(16 * count, path_, dataset.name);
  std::vector<double> values(static_cast<std::size_t>(count));
  if (values.empty()) return values;
  std::vector<char> bytes(values.size() * dataset.element_bytes);
  read(dataset, 0, dataset.shape[0], bytes.data());
  decode_numbers(dataset.fields[0].type, bytes.data(), dataset.element_bytes, std::span(values));
  return values;
}

void Hdf5Reader::read_hyperslab(const Dataset& dataset, const std::vector<Index>& first,
                                const std::vector<Index>& shape, char* bytes) const {
  const auto lock = lock_library();
  const Handles::OpenDataset& source = handles_->open(dataset, path_);
  const Hdf5Id space(H5Dget_space(source.dataset));
  const std::vector<hsize_t> dimensions(shape.begin(), shape.end());
  const std::vector<hsize_t> start(first.begin(), first.end());
  H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), nullptr, dimensions.data(), nullptr);
  const Hdf5Id memory_space(
      H5Screate_simple(static_cast<int>(dimensions.size()), dimensions.data(), nullptr));
  if (H5Dread(source.dataset, source.memory_type, memory_space, space, H5P_DEFAULT, bytes) < 0) {
    const std::string cause = get_last_error();
    reject("{}: {} cannot be read{}: {}", path_, dataset.name,
           dataset.is_compressed() ? " (HDF5 supports only gzip and szip compression)" : "", cause);
  }
}

std::vector<double> Hdf5Reader::read_member_numbers(const std::string& name,
                                                    const std::string& member) const {
  const auto lock = lock_library();
  const Hdf5Id dataset(H5Dopen2(handles_->file, name.c_str(), get_unlocked_access()));
  const Hdf5Id stored = get_member_type(dataset, member);
  if (!stored.is_valid()) return {};
  const bool is_array = H5Tget_class(stored) == H5T_ARRAY && H5Tget_array_ndims(stored) == 1;
  hsize_t length = 1;
  if (is_array) H5Tget_array_dims2(stored, &length);
  const Hdf5Id type(is_array ? H5Tarray_create2(H5T_NATIVE_DOUBLE, 1, &length)
                             : H5Tcopy(H5T_NATIVE_DOUBLE));
  std::vector<double> values(length * H5Sget_simple_extent_npoints(Hdf5Id(H5Dget_space(dataset))));
  require(read_member(dataset, member, type, values.data()) >= 0,
          "{}: the column {} of {} cannot be read as numbers", path_, member, name);
  return values;
}

std::vector<std::string> Hdf5Reader::read_strings(const std::string& name,
                                                  const std::string& member) const {
  const auto lock = lock_library();
  const Hdf5Id dataset(H5Dopen2(handles_->file, name.c_str(), get_unlocked_access()));
  if (!dataset.is_valid()) return {};
  const Hdf5Id type =
      member.empty() ? Hdf5Id(H5Dget_type(dataset)) : get_member_type(dataset, member);
  return decode_strings(type, Hdf5Id(H5Dget_space(dataset)), [&](void* buffer) {
    return !member.empty() ? read_member(dataset, member, type, buffer)
                           : H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, buffer);
  });
}

}  // namespace skytape
