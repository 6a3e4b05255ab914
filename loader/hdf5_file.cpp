#include "loader/hdf5_file.hpp"

#include <fcntl.h>
#include <hdf5.h>
#include <sys/stat.h>

#include <array>
#include <boost/algorithm/string/erase.hpp>
#include <highfive/highfive.hpp>

#include "common/error.hpp"
#include "common/files.hpp"
#include "common/text.hpp"
#include "common/visit_element_type.hpp"

namespace shardtrain {
namespace {

struct PlainReads {
  static void apply(hid_t access) {
    H5Pset_fapl_sec2(access);  // whatever HDF5_DRIVER says
    H5Pset_file_locking(access, /*use_file_locking=*/false, /*ignore_when_disabled=*/true);
    H5Pset_sieve_buf_size(access, 0);  // reads are already as large as they can usefully be
  }
};

/// While it lives, HDF5 prints no error stack, but notes the innermost entry: the one that names the cause.
class ErrorTrap {
 public:
  ErrorTrap() {
    H5Eget_auto2(H5E_DEFAULT, &earlier_handler_, &earlier_data_);
    H5Eset_auto2(H5E_DEFAULT, note_cause, &cause_);
  }
  ErrorTrap(const ErrorTrap&) = delete;
  ErrorTrap& operator=(const ErrorTrap&) = delete;
  ~ErrorTrap() { H5Eset_auto2(H5E_DEFAULT, earlier_handler_, earlier_data_); }

  /// Only a failed system call may go better at another try; all else is in the file.
  void throw_if_system_failed(const std::string& what) const {
    constexpr std::string_view mark = "errno = ";
    const std::size_t place = cause_.find(mark);
    if (place == std::string::npos) return;
    throw std::system_error(static_cast<int>(std::strtol(&cause_[place + mark.size()], nullptr, 10)),
                            std::generic_category(), what);
  }

  [[noreturn]] void fail(const std::string& what) const {
    throw_if_system_failed(what);
    throw InputError("{}: {}", what, boost::erase_all_copy(cause_, "\n"));
  }

 private:
  static herr_t note_cause(hid_t stack, void* cause) {
    const auto take_first = [](unsigned /*depth*/, const H5E_error2_t* entry, void* text) -> herr_t {
      auto& noted = *static_cast<std::string*>(text);
      if (entry->desc != nullptr && noted.find("errno") == std::string::npos) noted = entry->desc;
      return 1;
    };
    return H5Ewalk2(stack, H5E_WALK_UPWARD, take_first, cause);
  }

  H5E_auto2_t earlier_handler_ = nullptr;
  void* earlier_data_ = nullptr;
  std::string cause_;
};

HighFive::File open_hdf5(const std::string& path) {
  ErrorTrap trap;
  try {
    HighFive::FileAccessProps access;
    access.add(PlainReads{});
    return HighFive::File(path, HighFive::File::ReadOnly, access);
  } catch (const HighFive::Exception&) {
    open_file(path, O_RDONLY);  // if this fails, the system's reason is the clearer one
    trap.fail(std::format("cannot read {} as an HDF5 file", path));
  }
}

/// The smallest type that holds every value of a stored one.
std::optional<ElementType> element_type_for(const HighFive::DataType& stored) {
  const std::size_t size = stored.getSize();
  if (stored.getClass() == HighFive::DataTypeClass::Float)
    return size <= 4 ? ElementType::f32 : ElementType::f64;
  if (stored.getClass() == HighFive::DataTypeClass::BitField && size == 1)
    return ElementType::u8;  // PyTables' booleans
  if (stored.getClass() != HighFive::DataTypeClass::Integer &&
      stored.getClass() != HighFive::DataTypeClass::Enum) {
    return std::nullopt;
  }
  const bool is_signed = H5Tget_sign(stored.getId()) == H5T_SGN_2;
  return element_type_named(std::format("{}{}", is_signed ? 'I' : 'U', 8 * std::bit_ceil(size)));
}

std::string describe_contents(const HighFive::DataType& stored) {
  switch (stored.getClass()) {
    case HighFive::DataTypeClass::String: return "text";
    case HighFive::DataTypeClass::Compound: return "a table of named fields";
    case HighFive::DataTypeClass::Array: return "elements that are arrays";
    case HighFive::DataTypeClass::VarLen: return "rows of varying length";
    default: return "elements of the type " + stored.string();
  }
}

std::vector<std::string> dataset_names(const HighFive::File& file) {
  constexpr std::size_t most_names = 10'000;
  std::vector<std::string> names;
  const auto collect = [](hid_t group, const char* name, const H5L_info2_t* /*link*/, void* found) -> herr_t {
    auto& list = *static_cast<std::vector<std::string>*>(found);
    H5O_info2_t object{};
    if (H5Oget_info_by_name3(group, name, &object, H5O_INFO_BASIC, H5P_DEFAULT) >= 0 &&
        object.type == H5O_TYPE_DATASET) {
      list.emplace_back(name);
    }
    return list.size() < most_names ? 0 : 1;
  };
  H5Lvisit2(file.getId(), H5_INDEX_NAME, H5_ITER_INC, collect, &names);
  return names;
}

/// ", a link to TARGET," or nothing. HDF5's own message does not say what it has looked for.
std::string describe_link(const HighFive::File& file, const std::string& name) {
  H5L_info2_t link{};
  if (H5Lget_info2(file.getId(), name.c_str(), &link, H5P_DEFAULT) < 0 || link.type == H5L_TYPE_HARD)
    return "";
  std::vector<char> value(link.u.val_size + 1);
  H5Lget_val(file.getId(), name.c_str(), value.data(), link.u.val_size, H5P_DEFAULT);
  const char* target = value.data();
  if (link.type == H5L_TYPE_EXTERNAL)
    H5Lunpack_elink_val(value.data(), link.u.val_size, nullptr, &target, nullptr);
  return std::format(", a link to {},", quote(target));
}

}  // namespace

Hdf5Dataset::Hdf5Dataset(HighFive::DataSet dataset, const std::string& file, const std::string& name)
    : dataset_(std::move(dataset)), label_(std::format("{}: dataset {}", file, quote(name))) {
  const auto type = element_type_for(dataset_.getDataType());
  if (!type)
    throw InputError("{} holds {}, expected numbers in a plain array", label_,
                     describe_contents(dataset_.getDataType()));
  const std::vector<std::size_t> sizes = dataset_.getDimensions();
  if (sizes.empty()) throw InputError("{} has no axes, expected one that counts samples", label_);
  rows_ = static_cast<int64_t>(sizes.front());
  column_ = {name, *type, Shape(sizes.begin() + 1, sizes.end())};
  if (const Shape all(sizes.begin(), sizes.end()); !is_plausible(all)) {
    throw InputError("{} is too large: it has the shape {}", label_, describe(all));
  }
  inspect_storage();
}

void Hdf5Dataset::inspect_storage() {
  const HighFive::DataSetCreateProps storage = dataset_.getCreatePropertyList();
  const H5D_layout_t layout = H5Pget_layout(storage.getId());
  if (layout == H5D_VIRTUAL) {
    // HDF5 reads a missing source as fill values without a word.
    throw InputError("{} is virtual; list its source files in the config instead", label_);
  }
  if (layout != H5D_CHUNKED) return;
  std::array<hsize_t, H5S_MAX_RANK> sizes{};
  const int rank = H5Pget_chunk(storage.getId(), sizes.size(), sizes.data());
  chunk_.assign(sizes.begin(), sizes.begin() + rank);

  for (int i = 0; i < H5Pget_nfilters(storage.getId()); ++i) {
    std::array<char, 128> name{};
    const H5Z_filter_t filter =
        H5Pget_filter2(storage.getId(), i, nullptr, nullptr, nullptr, name.size(), name.data(), nullptr);
    if (H5Zfilter_avail(filter) <= 0) {
      throw InputError("{} needs the HDF5 filter {} (number {}); point HDF5_PLUGIN_PATH at its plugin",
                       label_, quote(name.data()), filter);
    }
  }
}

void Hdf5Dataset::read(Range rows, ElementType type, std::byte* out) const {
  ErrorTrap trap;
  std::vector<std::size_t> count{static_cast<std::size_t>(rows.size())};
  count.insert(count.end(), column_.shape.begin(), column_.shape.end());
  std::vector<std::size_t> offset(count.size());
  offset.front() = rows.first;
  try {
    // HDF5 converts a bit field to no kind of number.
    if (const HighFive::DataType stored = dataset_.getDataType();
        stored.getClass() == HighFive::DataTypeClass::BitField && type == ElementType::u8) {
      return dataset_.select(offset, count).read_raw(out, stored);
    }
    visit_element_type(type, [&]<class T>(T) {
      if constexpr (std::is_integral_v<T> || std::is_same_v<T, float> || std::is_same_v<T, double>) {
        dataset_.select(offset, count).read_raw(out, HighFive::create_datatype<T>());
      } else {
        throw Error("samples are not read as {}", name_of(type));
      }
    });
  } catch (const HighFive::Exception&) {
    trap.fail(std::format("{}: cannot read rows {} to {}", label_, rows.first, rows.last - 1));
  }
}

Hdf5File::Hdf5File(const std::string& path)
    : path_(path), file_(open_hdf5(path)), size_when_opened_(size()) {}

int64_t Hdf5File::size() const {
  void* descriptor = nullptr;
  struct stat status{};
  if (H5Fget_vfd_handle(file_.getId(), H5P_DEFAULT, &descriptor) < 0 ||
      ::fstat(*static_cast<int*>(descriptor), &status) != 0)
    throw_file_error("read", path_);
  return status.st_size;
}

void Hdf5File::require_whole() const {
  if (size() < size_when_opened_) throw InputError("{} has been cut short while it was being read", path_);
}

Hdf5Dataset Hdf5File::dataset(const std::string& name) const {
  ErrorTrap trap;
  try {
    return {file_.getDataSet(name), path_, name};
  } catch (const HighFive::Exception&) {
    trap.throw_if_system_failed("cannot read " + path_);
    ErrorTrap while_looking;
    if (H5Lexists(file_.getId(), name.c_str(), H5P_DEFAULT) > 0)
      trap.fail(
          std::format("{}: cannot open {}{} as a dataset", path_, quote(name), describe_link(file_, name)));
    const std::vector<std::string> names = dataset_names(file_);
    throw InputError("{} has no dataset {}; {}", path_, quote(name),
                     names.empty() ? "it has none at all" : suggest(name, names));
  }
}

}  // namespace shardtrain
